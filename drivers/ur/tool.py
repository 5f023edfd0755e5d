"""The rig's tool, worked out on the host from the controller's active one.

With setTcp, the controller's tool would change whenever our script starts or ends, and the state stream does
not say which tool a pose is of.
"""

from collections.abc import Sequence

from recorder.pose import compose, invert


class Tool:
    def __init__(self, active_offset: Sequence[float], rig_offset: Sequence[float]) -> None:
        self._to_rig = compose(invert(active_offset), rig_offset)
        self._to_active = invert(self._to_rig)

    def measured(
        self, pose: Sequence[float], velocity: Sequence[float]
    ) -> tuple[Sequence[float], Sequence[float]]:
        """The pose and velocity of the rig's tool, from those of the active one."""
        ours = compose(pose, self._to_rig)
        x, y, z = ours[0] - pose[0], ours[1] - pose[1], ours[2] - pose[2]
        vx, vy, vz, wx, wy, wz = velocity
        return ours, (vx + wy * z - wz * y, vy + wz * x - wx * z, vz + wx * y - wy * x, wx, wy, wz)

    def target(self, pose: Sequence[float]) -> Sequence[float]:
        """Where the active tool must go to put the rig's at this pose."""
        return compose(pose, self._to_active)
