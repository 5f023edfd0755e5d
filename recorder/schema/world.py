"""The one frame in which every arm's base stands."""

from recorder.schema.limits import Pose

ORIGIN: Pose = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
NEXT_ARM: Pose = (1.0, 0.0, 0.0, 0.0, 0.0, 0.0)  # a simulated arm's usual place, from the one before it
