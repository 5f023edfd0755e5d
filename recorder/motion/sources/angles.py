"""Which of a leader arm's reports can be believed."""

import math
from collections.abc import Sequence

from recorder.motion.shaping import peak, stepped
from recorder.motion.sources.trigger import Trigger, impossible_trigger

LONGEST_STEP_S = 0.05
_SURPRISE_RAD = 0.02  # no hand changes its pace by this much from one report to the next
_HAND_RAD_S, _HAND_RAD_S2 = 12.0, 200.0  # no hand turns a joint faster, or starts and stops it harder
_JUMP_RAD = 0.1
_LATE_REPORTS = 10  # a report that is stamped late can hold the motion of this many
_WILDEST_RAD = 16 * math.tau  # no count of turns is off by more


def differences(joint: Sequence[float], start: Sequence[float]) -> list[float]:
    """Each by the shorter way round, so that neither a wrap nor a lost count of turns is a motion."""
    return [math.remainder(a - b, math.tau) for a, b in zip(joint, start, strict=True)]


def impossible_angles(joint: Sequence[float], gripper: float | None) -> str:
    for at, angle in enumerate(joint):
        if not abs(angle) <= _WILDEST_RAD:
            return f"reads {angle:.4g} on joint {at + 1}, which is no angle in radians"
    return impossible_trigger(gripper)


class Readings:
    """A leader's latest believable report. One that surprises is believed only if the next agrees with it."""

    def __init__(self) -> None:
        self.joint: Sequence[float] = ()
        self.trigger = Trigger()
        self.heard_ns = -(2**62)
        self.fault = ""  # what made the latest report impossible
        self.dropped = self.jumped = False  # for the caller to clear
        self._believed_ns = 0
        self._pace: Sequence[float] = ()  # the change from the report before
        self._suspect: Sequence[float] | None = None

    def add(self, capture_ns: int, joint: Sequence[float], gripper: float | None) -> bool:
        """False if the report does not count as word from the leader."""
        self.fault = impossible_angles(joint, gripper)
        self.dropped |= bool(self.fault)
        if capture_ns < self.heard_ns or self.fault:
            return False
        self.dropped |= self.trigger.add(capture_ns, gripper)
        if len(joint) != len(self.joint):
            self.joint, self._pace, self._suspect = joint, (0.0,) * len(joint), None
        change, suspect = differences(joint, self.joint), self._suspect
        since_s = (capture_ns - self._believed_ns) / 1e9
        reach_rad = _HAND_RAD_S * min(since_s, LONGEST_STEP_S)
        if min(peak(change), peak(stepped(change, self._pace, -1.0))) <= _SURPRISE_RAD:
            self.dropped |= suspect is not None
        elif suspect and peak(pace := differences(joint, suspect)) <= _SURPRISE_RAD + reach_rad / 2:
            # A hand that is at rest before and after has not gone far in between.
            steady_rad = _SURPRISE_RAD + _HAND_RAD_S2 * since_s**2 / 4
            steady_rad += _LATE_REPORTS * max(peak(pace), peak(self._pace))
            self.jumped |= peak(change) > min(steady_rad, _JUMP_RAD + reach_rad)
            change = pace
        else:
            self._suspect, self.dropped = joint, self.dropped or suspect is not None
            self.heard_ns = self.heard_ns if suspect else capture_ns  # a run of nonsense is silence
            return not suspect
        self.joint, self._pace, self._suspect = joint, change, None
        self.heard_ns = self._believed_ns = capture_ns
        return True
