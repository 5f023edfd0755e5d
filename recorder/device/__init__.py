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
    Gripper,
    Options,
    SetupError,
    Teleop,
    TeleopReport,
    import_library,
)

__all__ = [
    "Arm",
    "ArmOptions",
    "ArmState",
    "Camera",
    "CameraFrame",
    "CameraOptions",
    "Context",
    "DeviceError",
    "Extra",
    "Gripper",
    "Options",
    "SetupError",
    "Teleop",
    "TeleopReport",
    "import_library",
]
