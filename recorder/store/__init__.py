"""The dataset on disk: writing, recovering, reading and checking it. The format is in docs/dataset.md."""

from recorder.media.images import as_rgb, image_keys, image_scale
from recorder.schema.episodes import Episode
from recorder.schema.errors import DatasetError
from recorder.store.buffer import ReplayBuffer
from recorder.store.format.rawlog import read_log

__all__ = ["DatasetError", "Episode", "ReplayBuffer", "as_rgb", "image_keys", "image_scale", "read_log"]
