"""What a ReplayBuffer shows of another program's store."""

import warnings
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from recorder.foreign.contents import Contents
from recorder.foreign.verify import StoreCheck
from recorder.schema.episodes import Episode
from recorder.schema.errors import DatasetError
from recorder.store.check.findings import Flaw, Verification
from recorder.store.episodes import plain_episode
from recorder.store.read.lazy import LazyArray
from recorder.store.read.views import View


class StoreView(View):
    """Another program's store."""

    is_foreign = True

    def __init__(self, contents: Contents, roles: Mapping[str, str]) -> None:
        self.contents, self.roles = contents, roles
        self.rate_hz, self.rate_is_stated = contents.rate_hz, contents.rate_is_stated
        self.ends, self.data, self.quality = contents.ends, contents.data, dict[str, LazyArray]()
        self.ends.flags.writeable = False
        self.version = self.ends.tobytes()
        self._episodes: list[Episode] | None = None

    @property
    def meta(self) -> Mapping[str, NDArray[Any]]:
        return self.contents.meta

    def readable_meta(self) -> dict[str, NDArray[Any]]:
        arrays = self.contents.meta.arrays
        for array in arrays.values():
            if array.fault:
                warnings.warn(f"{array.fault} The copy leaves it out.", stacklevel=3)
        return {key: array.whole() for key, array in arrays.items() if not array.fault}

    def episodes(self) -> list[Episode]:
        if self._episodes is None:
            lengths = np.diff(self.ends, prepend=0).tolist()
            self._episodes = [
                msgspec.structs.replace(plain_episode(str(index), steps), **self.contents.texts(index))
                for index, steps in enumerate(lengths)
            ]
        return self._episodes

    def check_readable(self) -> None:
        if self.contents.ends_fault:
            raise DatasetError(f"{self.path}: {self.contents.ends_fault}")

    def verify(self, buffer: Any, deep: bool, only: str | None) -> Verification:
        check, problems = StoreCheck(self.contents, deep), []
        for message, key, step in check.faults:
            episode_id = None if step is None else str(np.searchsorted(self.ends, step, "right"))
            problems += [Flaw(message, episode_id, key, step)] if only in (None, episode_id) else []
        return Verification(buffer, list(self.episodes()), problems, check.advice)
