"""The values stored under `quality/`. They are part of the format."""

from recorder.schema.flags import (
    ABSENT,
    CLAMPED,
    CLOCK_FALLBACK,
    CONTROL_HOME,
    CONTROL_NONE,
    CONTROL_POLICY,
    CONTROL_REPLAY,
    CONTROL_TELEOP,
    DARK,
    HELD,
    REPEATED,
    UNTRACKED,
)

__all__ = [
    "ABSENT", "CLAMPED", "CLOCK_FALLBACK", "CONTROL_HOME", "CONTROL_NONE", "CONTROL_POLICY",
    "CONTROL_REPLAY", "CONTROL_TELEOP", "DARK", "HELD", "REPEATED", "UNTRACKED",
]  # fmt: skip
