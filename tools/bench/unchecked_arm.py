"""A plug-in arm that is the `ur`, with no check for collisions and no word to other arms."""

from recorder.device.process import bodies
from recorder.device.settings import Launch
from recorder_drivers.ur import URArm


class UncheckedArm(URArm):
    def open(self):
        """This runs only in the arm's own process, and before its servo loop is made."""
        bodies.Clearance, Launch.other_bases = lambda *_: None, {}
        return super().open()
