"""The workspace box as an arm in joint space meets it: through its forward kinematics."""

import math
from collections.abc import Sequence
from operator import mul

from recorder.model.kinematics import Kinematics
from recorder.motion.shaping import peak, stepped
from recorder.pose import Vec3, displacement, rotated
from recorder.pose.jacobians import at_tool
from recorder.schema.limits import Limits

_MARGIN_M = 0.0005  # the tool slides this far inside a wall, since the joints move it in arcs
_PROBE_S = 1e-6
_SAMPLE_RAD, _MAX_SAMPLES = 0.03, 12  # between two samples, a path bulges by a fraction of the margin


class Walls:
    """Keeps the tool in the box. A tool that starts outside may never go further out than it has been."""

    def __init__(self, kinematics: Kinematics, limits: Limits) -> None:
        self._kinematics, self._limits = kinematics, limits
        self._tool: Sequence[float] = (0.0, 0.0, 0.0)  # in the flange's frame
        self._joint: Sequence[float] = ()
        self._flange: Sequence[float] = ()
        self._here: Sequence[float] = ()
        self.forget()

    def forget(self) -> None:
        """The arm may have been moved by hand, so the walls give way to wherever it is found next."""
        self._low, self._high = [-math.inf] * 3, [math.inf] * 3

    def measure(self, joint: Sequence[float], pose: Sequence[float]) -> None:
        """Whatever lies between the nominal flange and the measured position counts as the tool."""
        flange = self._kinematics.forward(joint)
        self._tool = rotated([-value for value in flange[3:]], displacement(flange, pose)[:3])

    def locate(self, target: Sequence[float]) -> None:
        """Begin a step from this target."""
        self._joint, self._flange = target, self._kinematics.forward(target)
        self._here = self._tip(self._flange)
        for axis, at in enumerate(self._here):
            low, high = self._limits.workspace_min_m[axis], self._limits.workspace_max_m[axis]
            self._low[axis] = max(self._low[axis], min(low + _MARGIN_M, at))
            self._high[axis] = min(self._high[axis], max(high - _MARGIN_M, at))

    def _tip(self, flange: Sequence[float]) -> Vec3:
        x, y, z = rotated(flange[3:], self._tool)
        return flange[0] + x, flange[1] + y, flange[2] + z

    def position(self, joint: Sequence[float]) -> Vec3:
        return self._tip(self._kinematics.forward(joint))

    def jacobian(self) -> Sequence[Sequence[float]]:
        return at_tool(self._kinematics.jacobian(self._joint), self._flange, self._here)

    def twist(self, velocity: Sequence[float]) -> list[float]:
        """The tool's velocity and spin while the joints turn at this velocity."""
        flange = self._kinematics.forward(stepped(self._joint, velocity, _PROBE_S))
        moved = displacement((*self._here, *self._flange[3:]), (*self._tip(flange), *flange[3:]))
        return [value / _PROBE_S for value in moved]

    def _beyond_m(self, position: Sequence[float]) -> list[float]:
        """On each axis, how far a position is past a wall, with the sign of that wall's side."""
        return [at - min(max(at, a), b) for a, at, b in zip(self._low, position, self._high, strict=True)]

    def slide(self, velocity: Sequence[float], ahead_s: float) -> Sequence[float]:
        """Take out of a velocity the part that would reach a wall in `ahead_s`. The rest slides along it.

        Both the tool's tangent and its arc are kept inside, since either may be the one that leaves first.
        """
        tangent = self._beyond_m(stepped(self._here, self.twist(velocity)[:3], ahead_s))
        arc = self._beyond_m(self.position(stepped(self._joint, velocity, ahead_s)))
        if not any(tangent) and not any(arc):
            return velocity
        rows, result = list(zip(*self.jacobian(), strict=True)), velocity
        for row, beyond in zip(rows, zip(tangent, arc, strict=True), strict=False):
            if (beyond_m := max(beyond, key=abs)) and (squared := sum(map(mul, row, row))) > 1e-9:
                mended_m = sum(map(mul, row, stepped(velocity, result, -1.0))) * ahead_s
                result = stepped(result, row, (mended_m - beyond_m) / ahead_s / squared)
        return result

    def admits(self, velocity: Sequence[float], span_s: float) -> bool:
        """Whether the tool stays inside while the joints go straight on at this velocity."""
        allowed = [max(abs(beyond_m), _MARGIN_M) for beyond_m in self._beyond_m(self._here)]
        samples = min(math.ceil(peak(velocity) * span_s / _SAMPLE_RAD), _MAX_SAMPLES)
        for sample in range(samples, 0, -1):
            position = self.position(stepped(self._joint, velocity, span_s * sample / samples))
            if any(
                abs(beyond_m) > most for beyond_m, most in zip(self._beyond_m(position), allowed, strict=True)
            ):
                return False
        return True
