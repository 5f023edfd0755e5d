"""What both versions of LeRobot must make of an export's statistics."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_less


def check_statistics(stats, values, first=0):
    """They describe the steps from `first` on, and are wider only for a column that hardly moves in all."""
    farthest = np.abs(values - values.mean(axis=0)).max(axis=0)
    moves = (np.ptp(values, axis=0) > 1e-3) & (farthest < 9 * values.std(axis=0))
    kept = values[first:]
    assert moves.any()
    assert_allclose(stats["mean"], kept.mean(axis=0), atol=1e-4)
    for name in ("min", "max", "std"):
        assert_allclose(np.asarray(stats[name])[moves], getattr(kept, name)(axis=0)[moves], atol=1e-5)
    assert_array_less(np.abs(kept - stats["mean"]) / stats["std"], 10.1)
