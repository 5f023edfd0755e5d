"""Joins each chunk of actions to the plan that the arms are following, within their limits. No I/O."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from recorder.schema.actions import ActionSpace, AnySpace, Target
from recorder.schema.limits import Limits

Row = Sequence[float]
_BLEND_S = 0.2
_COUNTS_M, _COUNTS_RAD = 0.002, 0.02  # a smaller change is the noise of timing, and not a far target


@dataclass(frozen=True)
class Course:
    """Timed actions. Before the first and after the last, the arms are at that one."""

    space: ActionSpace
    times_s: Sequence[float]
    rows: Sequence[Row]

    def at(self, time_s: float) -> Row:
        after = bisect_left(self.times_s, time_s)
        if after in (0, len(self.times_s)):
            return self.rows[max(after - 1, 0)]
        start_s, end_s = self.times_s[after - 1 : after + 1]
        a, b, share = self.rows[after - 1], self.rows[after], (time_s - start_s) / (end_s - start_s)
        return [value for arm, part in self.space for value in arm.between(a[part], b[part], share)]


def has_strayed(course: Course, now_s: float, commanded: Row, limits: Mapping[str, Limits]) -> bool:
    """Whether a gate has kept an arm from its course, as at a wall."""
    for arm, part in course.space:
        metres, radians = arm.distance(course.at(now_s)[part], commanded[part])
        if metres > limits[arm.arm].max_lead_m / 2 or radians > limits[arm.arm].max_lead_rad / 2:
            return True
    return False


def joined(old: Course, new: Course, now_s: float, limits: Mapping[str, Limits]) -> tuple[Course, int]:
    """A course from where `old` is now, through the times of `new`. Also how many targets were too far.

    It fades from one to the other, so that two chunks which disagree give a curve and no corner.
    """
    blend_s = min(_BLEND_S, (new.times_s[-1] - new.times_s[0]) / 2)
    times_s, rows, far = [now_s], [old.at(now_s)], 0
    for time_s, wanted in zip(new.times_s, new.rows, strict=True):
        share = min((time_s - now_s) / blend_s, 1) if blend_s else 1
        before, row, was_far = old.at(time_s) if share < 1 else wanted, list[float](), False
        for arm, part in new.space:
            faded = arm.between(before[part], wanted[part], share * share * (3 - 2 * share))
            reached = _towards(arm, rows[-1][part], faded, time_s - times_s[-1], limits[arm.arm])
            metres, radians = arm.distance(reached, faded)
            was_far |= metres > _COUNTS_M or radians > _COUNTS_RAD
            # A gripper that acted before the arm had got there would close on nothing, or drop its load.
            on_the_way = arm.too_far(reached, wanted[part], 0, limits[arm.arm])
            row += arm.target(arm.place(reached), (rows[-1] if on_the_way else wanted)[part][-1])
        times_s.append(time_s)
        rows.append(row)
        far += was_far
    return Course(new.space, times_s, rows), far


def _towards(arm: AnySpace, start: Target, end: Target, span_s: float, limits: Limits) -> Target:
    """As far along the straight way as the speed limits allow."""
    turn_rad_s = limits.max_turn_rad_s if arm.role == "pose" else limits.max_joint_speed_rad_s
    metres, radians = arm.distance(start, end)
    needs_s = max(metres / limits.max_speed_m_s, radians / turn_rad_s, math.ulp(1))
    return end if needs_s <= span_s else arm.between(start, end, span_s / needs_s)
