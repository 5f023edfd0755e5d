"""The `franka` driver without the robot's timestamps, as franky-sim's clock is slow on a busy machine."""

from recorder_drivers.franka.arm import FrankaArm


class OnHostTime(FrankaArm):
    def read(self):
        if state := super().read():
            state.device_ns = None
        return state
