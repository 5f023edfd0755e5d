"""What a dataset remembers of its archives, in `.writer/archives/`. Losing it loses no episode."""

import contextlib
import hashlib
import os
from collections.abc import Iterator

import msgspec

from recorder.store import (
    DatasetError,
    DatasetPaths,
    Facts,
    FileLock,
    FileSystem,
    read_struct,
    recall,
    remember,
    write_struct,
)

_LOCK_WAIT_S = 30


class _Agreed(msgspec.Struct):
    facts: Facts


class _Used(msgspec.Struct):
    layout_id: str


def _note_name(location: str) -> str:
    return f"archives/at-{hashlib.sha256(os.fsencode(location)).hexdigest()[:16]}"


class Ledger:
    """For each episode in one layout of an archive, the label that the two last agreed on.

    That is how a later difference is known to be this side's edit, and not somebody else's.
    """

    def __init__(self, paths: DatasetPaths, layout_id: str) -> None:
        self._paths, self._layout_id = paths, layout_id
        self.folder = f"{paths.archives}/{layout_id}"

    @classmethod
    def last_used(cls, paths: DatasetPaths, location: str) -> "Ledger | None":
        """It needs no answer from the archive."""
        used = recall(paths.root, _note_name(location), _Used)
        return cls(paths, used.layout_id) if used else None

    @contextlib.contextmanager
    def held(self, location: str) -> Iterator[None]:
        fs, name = FileSystem().keep_owner_of(self._paths), _note_name(location)
        try:
            fs.ensure_dir(self.folder)
            what = f"the sync of {self._paths.root} with {location}"
            lock = FileLock(fs, f"{self.folder}/lock", what=what, wait_s=_LOCK_WAIT_S)
            try:
                if recall(self._paths.root, name, _Used) != (used := _Used(self._layout_id)):
                    remember(self._paths.root, name, used)
                yield
            finally:
                lock.release()
        except OSError as error:
            what = f"Cannot write to {self._paths.root}, which lists what is sent: {error.strerror}."
            raise DatasetError(what, fix="Check its space and permissions.") from error

    def _ids(self, ending: str) -> set[str]:
        names = self._paths.children(self.folder)
        return {name.removesuffix(ending) for name in names if name.endswith(ending)}

    def sealed(self) -> set[str]:
        return self._ids(".json")

    def begun(self) -> set[str]:
        """Those whose upload was started, and may or may not have ended."""
        return self._ids(".begun")

    def agreed(self, episode_id: str) -> Facts | None:
        for ending in ("json", "begun"):
            with contextlib.suppress(DatasetError):
                if found := read_struct(f"{self.folder}/{episode_id}.{ending}", _Agreed):
                    return found.facts
        return None

    def agree(self, episode_id: str, facts: Facts) -> None:
        self._write(episode_id, "json", facts)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(f"{self.folder}/{episode_id}.begun")

    def begin(self, episode_id: str, facts: Facts) -> None:
        with contextlib.suppress(FileNotFoundError):  # if the archive has lost it
            os.unlink(f"{self.folder}/{episode_id}.json")
        self._write(episode_id, "begun", facts)

    def finish(self, episode_id: str) -> None:
        os.rename(f"{self.folder}/{episode_id}.begun", f"{self.folder}/{episode_id}.json")

    def _write(self, episode_id: str, ending: str, facts: Facts) -> None:
        fs, start = FileSystem().keep_owner_of(self._paths), f"{self.folder}/{episode_id}"
        write_struct(fs, f"{start}.{ending}", _Agreed(facts), via=f"{start}.new")
