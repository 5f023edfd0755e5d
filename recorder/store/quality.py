"""The values stored under `quality/`. They are part of the format."""

__all__ = [
    "ABSENT",
    "CLAMPED",
    "CLOCK_FALLBACK",
    "CONTROL_HOME",
    "CONTROL_NONE",
    "CONTROL_POLICY",
    "CONTROL_REPLAY",
    "CONTROL_TELEOP",
    "DARK",
    "HELD",
    "REPEATED",
]

# Bits of `flags`, one column a stream.
HELD = 1
CLOCK_FALLBACK = 2
ABSENT = 4
CLAMPED = 8
DARK = 16
REPEATED = 32  # the previous step's frame, still within tolerance (a slower camera)

FLAG_NAMES = {
    HELD: "held",
    CLOCK_FALLBACK: "clock_fallback",
    ABSENT: "absent",
    CLAMPED: "clamped",
    DARK: "dark",
    REPEATED: "repeated",
}

# Values of `control`, one column an arm.
CONTROL_NONE = 0
CONTROL_TELEOP = 1
CONTROL_POLICY = 2
CONTROL_HOME = 3
CONTROL_REPLAY = 4

CONTROL_NAMES = ("none", "teleop", "policy", "home", "replay")  # by value
