"""The body of an upload, as the file that botocore wants, with no copy of it in memory or on a disk."""

import io
from collections.abc import Callable, Iterable, Iterator

_PIECE_BYTES = 128 << 10  # small, so that a low cap leaves no silence that a server would take for the end


class UploadBody(io.RawIOBase):
    """It can only be read through, and begun again. `error` is what its source raised."""

    def __init__(self, blocks: Iterable[bytes], on_bytes: Callable[[int], None]) -> None:
        self._blocks, self._on_bytes = blocks, on_bytes
        self.error: Exception | None = None
        self.seek(0)

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._at

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if offset or whence != io.SEEK_SET:
            raise io.UnsupportedOperation("seek")
        self._left: Iterator[bytes] = iter(self._blocks)
        self._held, self._at = bytearray(), 0
        return 0

    def read(self, size: int = -1) -> bytes:
        if size < 0:
            return self.readall()
        size = min(size, _PIECE_BYTES)
        try:
            while len(self._held) < size and (block := next(self._left, None)) is not None:
                self._held += block
            piece = bytes(self._held[:size])
            self._on_bytes(len(piece))
        except Exception as error:  # the libraries would report it as a fault of the network
            self.error = error
            raise
        del self._held[:size]
        self._at += len(piece)
        return piece
