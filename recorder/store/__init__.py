"""The dataset on disk: write, recover, read and verify. The format is in docs/dataset.md."""

from typing import TYPE_CHECKING, Any

from .errors import DatasetError

if TYPE_CHECKING:
    from .buffer import ReplayBuffer

__all__ = ["DatasetError", "ReplayBuffer"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that a command which only catches DatasetError does not pay for numpy.
    if name == "ReplayBuffer":
        from .buffer import ReplayBuffer

        return ReplayBuffer
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
