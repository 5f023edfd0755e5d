"""Makes statistics safe to divide by, where a column hardly moves. Those of other columns stay exact."""

import json
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.schema.episodes.idle import MOST_NORMALISED, RESTING_RANGE

Summary = dict[str, list[Any]]  # one feature's, by statistic
# A resting column's limits lie this far out, since an arm never rests quite where it did. They are no wider
# because a policy's own error is multiplied by them on its way to the arm.
_MARGIN = 0.01
_FLOAT32_MARGIN = 1e-5  # of a large value, from which trainers could not tell a smaller step
_PAIRS = (("q01", "q99"), ("q10", "q90"))


class Widened:
    """The statistics of a whole export, by feature."""

    def __init__(self, exact: Mapping[str, Summary], scales: Mapping[str, Sequence[float]]) -> None:
        """`scales` is for features in other units than ours, such as 57.3 for a column in degrees."""
        self._exact = exact
        self.whole = {name: own | _widen(own, np.abs(scales.get(name, 1))) for name, own in exact.items()}
        self._changed = {
            name: {
                what: at for what in summary if (at := np.not_equal(summary[what], exact[name][what])).any()
            }
            for name, summary in self.whole.items()
        }

    def of_episode(self, name: str, own: Summary) -> Summary:
        """LeRobot makes the whole's statistics again from each episode's, so these are widened with it."""
        changed = self._changed[name].items()
        return own | {
            what: np.where(at, self.whole[name][what], own[what]).tolist()
            for what, at in changed
            if what in own
        }

    def still_columns(self, name: str) -> NDArray[np.bool_]:
        """A gripper that is closed on one step in twenty has equal q10 and q90, but is not among these."""
        whole, exact = self.whole[name], self._exact[name]
        return np.any([np.not_equal(whole[what], exact[what]) for what in ("std", "q01", "q99")], axis=0)

    def notes(self, name: str, columns: list[str] | None) -> Iterator[str]:
        if still := np.flatnonzero(self.still_columns(name)).tolist():
            names = ", ".join(columns[at] if columns else str(at) for at in still)
            yield (
                f"In {name}, these columns hardly move: {names}. Their statistics are widened, to be safe to "
                "divide by. Check any that your trainer computes for itself."
            )


def _widen(summary: Summary, scale: NDArray[Any]) -> Summary:
    exact = {what: np.array(values) for what, values in summary.items()}
    mean, rests = exact["mean"], exact["max"] - exact["min"] < RESTING_RANGE * scale
    margin = rests * np.maximum(_MARGIN * scale, np.abs(mean) * _FLOAT32_MARGIN)
    low, high = exact["min"] - margin, exact["max"] + margin
    farthest = np.maximum(high - mean, mean - low)
    safe = {"min": low, "max": high, "std": np.maximum(exact["std"], farthest / MOST_NORMALISED)}
    for lower, upper in _PAIRS:
        middle, half = (exact[upper] + exact[lower]) / 2, (exact[upper] - exact[lower]) / 2
        is_narrow = np.maximum(high - middle, middle - low) > MOST_NORMALISED * half
        safe[lower] = np.where(is_narrow, low, exact[lower])
        safe[upper] = np.where(is_narrow, high, exact[upper])
    return {what: values.tolist() for what, values in safe.items()}


@contextmanager
def spool(episodes: Iterable[Any], folder: Path) -> Iterator[Iterator[Any]]:
    """Takes them all, and then gives them again. They wait on disk until the whole's statistics are known."""
    with tempfile.TemporaryFile("w+", dir=folder) as file:
        file.writelines(json.dumps(episode) + "\n" for episode in episodes)
        file.seek(0)
        yield map(json.loads, file)
