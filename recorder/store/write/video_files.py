"""Writing `videos/<id>/<camera>.mp4`. The files only grow, until recovery cuts what was never committed."""

import contextlib
import os
from collections.abc import Callable
from typing import Any

from recorder.media import mp4
from recorder.schema.errors import DatasetError
from recorder.store.format.fs import FileSystem
from recorder.store.format.header import Header, StoredArray
from recorder.store.format.paths import DatasetPaths, video_file, video_folder


class VideoAppender:
    """Appends the frames of one episode's videos to their files."""

    def __init__(self, fs: FileSystem, paths: DatasetPaths, header: Header, episode_id: str) -> None:
        self._fs, self._root, self._id, self._rate_hz = fs, paths.root, episode_id, header.rate_hz
        self._fds: dict[str, int] = {}
        self._named = False  # whether the files' names are durable

    def encode(self, array: StoredArray, packet: Any, step: int) -> bytes:
        if not isinstance(packet, bytes | bytearray | memoryview):
            raise DatasetError(f"{array.name} takes an H.264 packet as bytes, not {type(packet).__name__}.")
        if array.spec.codec == "video":
            if packet[4:8] != (b"moof" if step else b"ftyp"):
                raise DatasetError(f"{array.name} holds imported videos, and takes only their fragments.")
            return bytes(packet)
        try:
            return mp4.piece(bytes(packet), step, array.spec.shape, self._rate_hz)
        except ValueError as error:
            raise DatasetError(f"{array.name}: the frame {error}.") from None

    def append(self, array: StoredArray, piece: bytes) -> None:
        if (key := array.spec.key) not in self._fds:
            self._fs.ensure_dir(f"{self._root}/{video_folder(self._id)}")
            self._fds[key] = self._fs.create(f"{self._root}/{video_file(self._id, key)}")
        self._fs.write(self._fds[key], piece)

    def start_sync(self) -> None:
        for fd in self._fds.values():
            self._fs.start_sync(fd)

    def sync(self) -> None:
        for fd in self._fds.values():
            self._fs.sync(fd)
        if self._fds and not self._named:
            self._fs.sync_dir(f"{self._root}/{video_folder(self._id)}")
            self._named = True

    def close(self) -> None:
        while self._fds:
            with contextlib.suppress(OSError):  # only a sync decides whether data is safe
                self._fs.close(self._fds.popitem()[1])


def spare_bytes(paths: DatasetPaths, path: str, steps: int) -> int | None:
    """How many bytes follow a video's first `steps` frames. None if it does not hold that many."""
    with contextlib.suppress(FileNotFoundError), paths.open(path) as file:
        bounds = mp4.scan(file, steps).bounds
        return file.seek(0, os.SEEK_END) - bounds[-1] if len(bounds) > steps else None
    return None


def trim_videos(
    fs: FileSystem,
    paths: DatasetPaths,
    header: Header,
    episode_id: str,
    steps: int,
    before: Callable[[str], None] | None = None,
) -> None:
    """Leave exactly `steps` frames. A video with fewer is damaged, and is left for `verify` to report.

    If `before` is given, only videos that are too long are touched, and it is told of each first.
    """
    if header.videos and not steps:
        fs.remove(f"{paths.root}/{video_folder(episode_id)}")
    for array in header.videos if steps else ():
        path = f"{paths.root}/{video_file(episode_id, array.spec.key)}"
        if (spare := spare_bytes(paths, path, steps)) is None or (before and not spare):
            continue
        if before:
            before(path)
        fd = fs.cut(path, os.path.getsize(path) - spare)
        try:
            fs.sync(fd)
        finally:
            fs.close(fd)
