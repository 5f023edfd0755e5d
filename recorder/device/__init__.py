"""What a driver implements. See docs/drivers.md."""

from recorder.device.driver import (
    Actuator,
    ActuatorOptions,
    ActuatorState,
    Arm,
    ArmOptions,
    ArmState,
    Camera,
    CameraFrame,
    CameraOptions,
    Context,
    DeviceError,
    Extra,
    Finding,
    Found,
    Gripper,
    GripperDriver,
    Leader,
    LeaderReport,
    Options,
    Part,
    Sensor,
    SensorOptions,
    SensorSample,
    SetupError,
    Teleop,
    TeleopReport,
    Tracker,
    TrackerReport,
    import_library,
)
from recorder.model.kinematics import Kinematics

__all__ = [
    "Actuator", "ActuatorOptions", "ActuatorState", "Arm", "ArmOptions", "ArmState", "Camera",
    "CameraFrame", "CameraOptions", "Context", "DeviceError", "Extra", "Finding", "Found", "Gripper",
    "GripperDriver", "Kinematics", "Leader", "LeaderReport", "Options", "Part", "Sensor", "SensorOptions",
    "SensorSample", "SetupError", "Teleop", "TeleopReport", "Tracker", "TrackerReport", "import_library",
]  # fmt: skip
