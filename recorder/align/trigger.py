"""Whether the cameras on a trigger cable really expose together."""

from bisect import bisect_left
from collections.abc import Sequence

from recorder.schema.problems import Problem

COINCIDE_S = 0.001
_FEWEST = 3


def offsets_ns(follower_ns: Sequence[int], master_ns: Sequence[int]) -> list[int]:
    """Each exposure's time less that of the master's next one. `gap_s` takes the whole periods off."""
    last = len(master_ns) - 1
    return [at - master_ns[min(bisect_left(master_ns, at), last)] for at in follower_ns if master_ns]


def gap_s(offsets: Sequence[int], fps: float) -> float | None:
    """How much later the follower exposes. Of the offsets, 95% are no larger. None with too few."""
    period_s = 1 / fps
    gaps_s = sorted(((ns / 1e9 + period_s / 2) % period_s - period_s / 2 for ns in offsets), key=abs)
    return round(gaps_s[(len(gaps_s) - 1) * 95 // 100], 6) if len(gaps_s) >= _FEWEST else None


def out_of_step(follower: str, master: str, gap: float) -> Problem | None:
    """A cable that does nothing leaves a new gap after each start, and a wrong latency always the same."""
    if abs(gap) <= COINCIDE_S:
        return None
    return Problem(
        "sync",
        f"its exposures are {abs(gap) * 1e3:.1f} ms {'after' if gap > 0 else 'before'} those of {master}.",
        f"Check the trigger cable. If a restart gives the same gap, add {gap:.4f} to {follower}'s latency_s, "
        'with latency_from = "stamp" if it is timed by its stamps.',
        follower,
    )
