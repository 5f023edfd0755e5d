"""What a driver implements. See docs/drivers.md."""

from recorder.device.driver import (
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
    Leader,
    LeaderReport,
    Options,
    Sensor,
    SensorOptions,
    SensorSample,
    SetupError,
    Teleop,
    TeleopReport,
    import_library,
)
from recorder.pose.kinematics import Kinematics

__all__ = [
    "Arm", "ArmOptions", "ArmState", "Camera", "CameraFrame", "CameraOptions", "Context", "DeviceError",
    "Extra", "Finding", "Found", "Gripper", "Kinematics", "Leader", "LeaderReport", "Options", "Sensor",
    "SensorOptions", "SensorSample", "SetupError", "Teleop", "TeleopReport", "import_library",
]  # fmt: skip
