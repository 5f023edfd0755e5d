"""A trigger that gives the gripper any position from open to closed."""

_STEP = 0.1  # of its travel; a larger step is a squeeze only if it lasts for both of these
_SQUEEZE_NS, _SQUEEZE_REPORTS = 60_000_000, 4
_PICK_UP = 0.05


def impossible_trigger(trigger: float | None) -> str:
    is_wild = trigger is not None and not -0.5 <= trigger <= 1.5
    return f"reads {trigger:.4g} on its trigger, which runs from 0 to 1" if is_wild else ""


class Trigger:
    """It has the gripper only once it has met it, so that taking hold drops nothing."""

    def __init__(self) -> None:
        self.position: float | None = None  # the latest that is believed
        self._squeeze_ns = self._squeeze_reports = 0  # since it has been taking large steps
        self._is_doubted = False
        self.let_go()

    def let_go(self) -> None:
        self._side: float | None = None  # of the gripper, while it has not yet met it
        self._has_gripper = False

    @property
    def is_unmet(self) -> bool:
        return self._side is not None and not self._has_gripper

    def add(self, capture_ns: int, trigger: float | None) -> bool:
        """True if a glitch has just passed. A gripper that obeyed one would crush its load, or drop it."""
        if trigger is None or self.position is None or abs(trigger - self.position) <= _STEP:
            was_doubted = self._is_doubted
            self.position, self._squeeze_reports, self._is_doubted = trigger, 0, False
            return was_doubted
        self._squeeze_ns = self._squeeze_ns if self._squeeze_reports else capture_ns
        self._squeeze_reports += 1
        has_lasted = (
            self._squeeze_reports >= _SQUEEZE_REPORTS and capture_ns - self._squeeze_ns >= _SQUEEZE_NS
        )
        self.position, self._is_doubted = trigger if has_lasted else self.position, not has_lasted
        return False

    def goal(self, present: float) -> float | None:
        """For a gripper whose goal is now `present`."""
        if self.position is None:
            return None
        trigger = min(max(self.position, 0.0), 1.0)
        side, self._side = self._side, trigger - present
        self._has_gripper |= abs(trigger - present) <= _PICK_UP or (trigger - present) * (side or 0) < 0
        return trigger if self._has_gripper else None
