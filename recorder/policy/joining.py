"""Joins each chunk of actions to the plan that the rig is following, within its limits. No I/O."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from recorder.schema.action_space import ActionSpace, LimitsBySlot
from recorder.schema.actions import Target
from recorder.schema.parts import AnyPart

Row = Sequence[float]
_BLEND_S = 0.2
_COUNTS_M, _COUNTS_RAD = 0.002, 0.02  # a smaller change is the noise of timing, and not a far target


@dataclass(frozen=True)
class Course:
    """Timed actions. Before the first, the rig is at that one. After the last, it holds still."""

    space: ActionSpace
    times_s: Sequence[float]
    rows: Sequence[Row]

    def at(self, time_s: float) -> Row:
        after = bisect_left(self.times_s, time_s)
        if after == 0:
            return self.rows[0]
        if after == len(self.times_s):
            return self.space.held(self.rows[-1])
        start_s, end_s = self.times_s[after - 1 : after + 1]
        return self.space.between(
            self.rows[after - 1], self.rows[after], (time_s - start_s) / (end_s - start_s)
        )


def has_strayed(course: Course, now_s: float, commanded: Row, limits: LimitsBySlot) -> bool:
    """Whether a gate has kept a part from its course, as at a wall."""
    due = course.at(now_s)
    places = ((part, span) for part, span in course.space if part.is_place)
    return any(part.leads(due[span], commanded[span], limits[part.slot]) > 0.5 for part, span in places)


def joined(old: Course, new: Course, now_s: float, limits: LimitsBySlot) -> tuple[Course, int]:
    """A course from where `old` is now, through the times of `new`. Also how many targets were too far.

    It fades from one to the other, so that two chunks which disagree give a curve and no corner. A velocity
    is passed on as it is, since its gate bounds how fast it changes.
    """
    blend_s = min(_BLEND_S, (new.times_s[-1] - new.times_s[0]) / 2)
    times_s, rows, far = [now_s], [old.at(now_s)], 0
    for time_s, wanted in zip(new.times_s, new.rows, strict=True):
        share = min((time_s - now_s) / blend_s, 1) if blend_s else 1
        before, row, was_far = old.at(time_s) if share < 1 else wanted, list(wanted), False
        on_the_way = set()
        for part, span in ((part, span) for part, span in new.space if part.is_place):
            faded = part.between(before[span], wanted[span], share * share * (3 - 2 * share))
            row[span] = _towards(part, rows[-1][span], faded, time_s - times_s[-1], limits[part.slot])
            metres, radians = part.distance(row[span], faded)
            was_far |= metres > _COUNTS_M or radians > _COUNTS_RAD
            if part.too_far(row[span], wanted[span], 0, limits[part.slot]):
                on_the_way.add(part.device)
        # A gripper that acted before the arm had got there would close on nothing, or drop its load.
        for part, span in new.space:
            if part.role == "gripper" and part.device in on_the_way:
                row[span] = rows[-1][span]
        times_s.append(time_s)
        rows.append(row)
        far += was_far
    return Course(new.space, times_s, rows), far


def _towards(part: AnyPart, start: Target, end: Target, span_s: float, limits: Any) -> Target:
    """As far along the straight way as the speed limits allow."""
    needs_s = max(part.needs_s(start, end, limits), math.ulp(1))
    return end if needs_s <= span_s else part.between(start, end, span_s / needs_s)
