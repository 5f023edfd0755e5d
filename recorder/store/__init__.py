"""The dataset on disk: write, recover, read and verify. The format is in docs/dataset.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import DatasetError

if TYPE_CHECKING:
    from .buffer import ReplayBuffer
    from .images import as_rgb, image_keys, image_scale
    from .rawlog import read_log
    from .records import Episode

__all__ = ["DatasetError", "Episode", "ReplayBuffer", "as_rgb", "image_keys", "image_scale", "read_log"]

# Loaded on first use, so that a command which only catches DatasetError does not pay for numpy.
_MODULES = {
    "Episode": "records",
    "ReplayBuffer": "buffer",
    "as_rgb": "images",
    "image_keys": "images",
    "image_scale": "images",
    "read_log": "rawlog",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
