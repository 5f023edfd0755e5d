"""Notice that steps were taken away or replaced under a reader."""

import contextlib
import os
from collections.abc import Iterator

from recorder.schema.errors import DatasetError
from recorder.store.format.header import read_header
from recorder.store.format.paths import DatasetPaths


def _read(path: str) -> bytes:
    """This follows every read of an array, and a file object would double its cost."""
    fd = os.open(path, os.O_RDONLY)
    try:
        return os.read(fd, os.fstat(fd).st_size)
    finally:
        os.close(fd)


class GenerationGuard:
    """Notices a discard or an undo. The generation rises before either, so a check after a read is enough."""

    def __init__(self, paths: DatasetPaths, generation: int) -> None:
        self._paths, self._generation = paths, generation
        self._checked: bytes | None = None  # comparing bytes is cheaper than parsing, and surer than mtime

    def is_stale(self) -> bool:
        if not self._paths.is_local:
            return False
        try:
            attrs = _read(self._paths.attrs)
        except OSError as error:
            raise DatasetError(f"Cannot read {self._paths.attrs}: {error.strerror}.") from error
        if attrs != self._checked:
            if read_header(self._paths).generation != self._generation:
                return True
            self._checked = attrs
        return False

    def check(self) -> None:
        if self.is_stale():
            raise DatasetError(
                f"An episode of {self._paths.root} was discarded, pruned or brought back while it was "
                "being read. Call refresh() and take the arrays anew, or run the command again."
            )

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except DatasetError:
            self.check()  # the true cause of a missing chunk
            raise
        self.check()
