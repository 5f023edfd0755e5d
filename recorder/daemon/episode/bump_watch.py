"""At the start of a take, compares each fixed camera's picture with one from when it was in its place."""

import contextlib
import logging
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import numpy as np

from recorder.bus.messages import Frame
from recorder.media.codecs import decode_frame
from recorder.media.images import DARK_LEVEL
from recorder.rig.file import Device, Rig
from recorder.schema.episodes import Episode
from recorder.store import DatasetError, ReplayBuffer
from recorder.store.episodes import episode_or_damage
from recorder.store.format.index import read_ends, read_ids
from recorder.store.format.paths import DatasetPaths

_Known = tuple[str, Any]  # the episode's id or "calibration", and a KnownView
_EPISODES_TRIED = 5
Views = dict[str, dict[str, Any]]  # by camera, what an episode stores as its `view`


def _is_watched(camera: Device) -> bool:
    return camera.settings.check_view and not camera.settings.mount


class BumpWatch:
    """Made before any arm can move, since OpenCV is slow to import. Each check has a thread of its own."""

    def __init__(self, rig: Rig) -> None:
        self.cameras = {camera.name: camera for camera in rig.of_kind("camera") if _is_watched(camera)}
        self.troubles: list[str] = []
        self._settings = rig.resolved()["devices"]
        self._calibrated: dict[str, _Known] = {}
        self._of_dataset: dict[str, _Known] = {}
        self._is_busy = False
        if self.cameras:
            import cv2

            import recorder.vision.bumps  # noqa: F401

            cv2.setNumThreads(1)
        for camera in self.cameras.values():
            if (extrinsics := camera.settings.extrinsics) and extrinsics.view:
                self._load(camera, rig.file.resolve().parent / extrinsics.view)

    def _load(self, camera: Device, file: Path) -> None:
        import cv2

        from recorder.vision.bumps import KnownView

        bgr = cv2.imread(str(file)) if file.is_file() else None
        if bgr is not None and bgr.shape[1::-1] == camera.stored_size:
            self._calibrated[camera.name] = "calibration", KnownView(bgr[..., ::-1].copy())
            return
        self.troubles.append(
            f"{camera.name}: its view at calibration, {file}, is missing or has another size, so takes are "
            "compared with the dataset's start. Keep that file with the rig file, or calibrate again."
        )

    def check(self, dataset: Path, episode_id: str, frames: Mapping[str, Frame]) -> Future[Views]:
        """Neither the daemon nor the writer waits for it, so a slow check cannot cost the take."""
        future: Future[Views] = Future()
        if not frames or self._is_busy:
            future.set_result({name: {"state": "unknown"} for name in frames})
            return future

        def look() -> None:
            views = {name: self._view(dataset, episode_id, frame) for name, frame in frames.items()}
            self._is_busy = False
            future.set_result({name: view for name, view in views.items() if view})

        self._is_busy = True
        threading.Thread(target=look, name="bumps", daemon=True).start()
        return future

    def _view(self, dataset: Path, episode_id: str, frame: Frame) -> dict[str, Any] | None:
        """None if there is nothing to compare it with."""
        try:
            name = frame.stream
            if not (known := self._calibrated.get(name) or self._from_dataset(dataset, episode_id, name)):
                return None
            rgb = decode_frame(frame.image, frame.codec, np.empty((*frame.size, 3), np.uint8))
            return known[1].compare(rgb)._asdict() | {"against": known[0]}
        except Exception as error:
            logging.getLogger("recorder").warning(
                "The view of %s could not be checked: %s", frame.stream, error
            )
            return {"state": "unknown"}

    def _from_dataset(self, dataset: Path, running: str, name: str) -> _Known | None:
        """The first frame of the first episode that is not excluded, and that had it set up as it is now."""
        from recorder.vision.bumps import KnownView

        paths = DatasetPaths(dataset)
        if (known := self._of_dataset.get(name)) and self._serves(episode_or_damage(paths, known[0]), name):
            return known
        for _, (index, episode) in zip(
            range(_EPISODES_TRIED), self._candidates(paths, running, name), strict=False
        ):
            with contextlib.suppress(DatasetError):
                buffer = ReplayBuffer(dataset)
                if (rgb := buffer[name][buffer.get_episode_slice(index).start]).max() >= DARK_LEVEL:
                    self._of_dataset[name] = known = episode.id, KnownView(rgb)
                    return known
        return None

    def _candidates(self, paths: DatasetPaths, running: str, name: str) -> Iterator[tuple[int, Episode]]:
        for index, episode_id in enumerate(read_ids(paths, 0, len(read_ends(paths)))):
            if episode_id != running and self._serves(episode := episode_or_damage(paths, episode_id), name):
                yield index, episode

    def _serves(self, episode: Episode, name: str) -> bool:
        def setup(settings: Mapping[str, Any]) -> list[Any]:
            return [settings.get("crop"), (settings.get("extrinsics") or {}).get("pose")]

        then = episode.rig.get("devices", {}).get(name)
        is_there = then is not None and not episode.excluded and name not in episode.absent
        return is_there and setup(then) == setup(self._settings[name])
