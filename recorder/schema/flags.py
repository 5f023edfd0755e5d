"""The values that are stored under `quality/`, and the words for each trouble that an episode can have."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

# The bits of `flags`, which has a column for each stream.
HELD, CLOCK_FALLBACK, ABSENT, CLAMPED, DARK, REPEATED, UNTRACKED = 1, 2, 4, 8, 16, 32, 64
FLAG_NAMES = {
    HELD: "held",
    CLOCK_FALLBACK: "clock_fallback",
    ABSENT: "absent",
    CLAMPED: "clamped",
    DARK: "dark",
    REPEATED: "repeated",
    UNTRACKED: "untracked",
}

# The values of `control`, which has a column for each arm.
CONTROL_NONE, CONTROL_TELEOP, CONTROL_POLICY, CONTROL_HOME, CONTROL_REPLAY = range(5)
CONTROL_NAMES = ("none", "teleop", "policy", "home", "replay")


class Trouble(NamedTuple):
    """Something that an episode counts. The recorder's verdict, the console and the report all use these."""

    label: str
    words: str  # follows the name of the stream, with the count in place of {}, and a plural's s of {s}
    points: float  # in the ranking, if it happens on every step
    flag: int = 0
    once: str = ""  # the words for a count of one, where more than an s differs

    def said(self, n: int) -> str:
        return self.plural(n) if n != 1 else self.once or self.words.format(1, s="")

    def plural(self, how_many: int | str) -> str:
        return self.words.format(how_many, s="s")


# By the name under which an episode's record counts it. A repeated frame is within tolerance, so it is none.
TROUBLES = {
    "held_steps": Trouble("held", "held its last value on {} step{s}", 100, HELD),
    "dropped_frames": Trouble("dropped frames", "dropped {} frame{s}", 50),
    "lost_samples": Trouble("lost samples", "lost {} sample{s}", 20),
    "lost_messages": Trouble("lost messages", "lost {} message{s} on the bus", 20),
    "malformed_messages": Trouble("lost messages", "sent {} malformed message{s}", 20),
    "clamped_steps": Trouble("clamped", "was limited by the motion gate on {} step{s}", 20, CLAMPED),
    "dark_steps": Trouble("black frames", "was black on {} step{s}", 100, DARK),
    "untracked_steps": Trouble("lost tracking", "was not tracked on {} step{s}", 300, UNTRACKED),
    "clock_fallback_steps": Trouble(
        "timing", "was timed by arrival on {} step{s}, as its clock jumped", 10, CLOCK_FALLBACK
    ),
    "refused": Trouble("refused actions", "refused {} chunk{s} of actions", 20),
    "approached": Trouble(
        "far targets",
        "gave {} far targets, which were approached at the speed limit",
        20,
        once="gave 1 far target, which was approached at the speed limit",
    ),
    "gripper_overshoots": Trouble(
        "far targets",
        "gave {} gripper targets past an end, which were clamped",
        5,
        once="gave 1 gripper target past an end, which was clamped",
    ),
    "late_replies": Trouble(
        "slow policy", "gave {} replies too late to act on", 20, once="gave 1 reply too late to act on"
    ),
    "ran_dry": Trouble(
        "slow policy",
        "left the arm holding {} times, as its actions ran out",
        20,
        once="left the arm holding once, as its actions ran out",
    ),
    "bad_actions": Trouble(
        "bad actions",
        "gave {} replies that held no action for this arm",
        100,
        once="gave 1 reply that held no action for this arm",
    ),
    "unled_steps": Trouble("clutch let go", "was not following its leader on {} step{s}", 100),
    "unmoved_steps": Trouble("clutch let go", "was not moved on any of the {} step{s}", 100),
    "late_rewards": Trouble(
        "late rewards",
        "gave {} rewards late, which went to later steps",
        20,
        once="gave 1 reward late, which went to a later step",
    ),
    "hurried_frames": Trouble("hurried encoder", "had {} frame{s} encoded in more bytes, to catch up", 1),
    "input_lost": Trouble(
        "lost input", "lost its teleop input {} times", 100, once="lost its teleop input once"
    ),
}
COUNTED_FLAGS = {name: trouble.flag for name, trouble in TROUBLES.items() if trouble.flag}
ABSENCE = Trouble("absent device", "was absent, so zeros are stored", 30, ABSENT)


def counted(counts: Mapping[str, Any]) -> list[tuple[Trouble, str, int]]:
    """Each trouble in a record's `counts`, with who had it and how often."""
    tables = [(TROUBLES[name], counts[name]) for name in TROUBLES if isinstance(counts.get(name), dict)]
    return [
        (each, who, n) for each, table in tables for who, n in table.items() if isinstance(n, int) and n > 0
    ]


def steps_by_controller(control: Any) -> dict[str, int]:
    """From some rows of `quality/control`: on how many of them each controller had an arm."""
    steps = {name: int((control == code).any(axis=1).sum()) for code, name in enumerate(CONTROL_NAMES)}
    return {name: n for name, n in steps.items() if n}


def warnings_of(counts: Mapping[str, Any], absent: Iterable[str]) -> list[str]:
    sentences = [f"{who} {trouble.said(n)}" for trouble, who, n in counted(counts)]
    return sentences + [f"{device} {ABSENCE.words}" for device in absent]
