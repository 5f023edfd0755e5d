"""Read any ReplayBuffer for review by episode id, while it is created, grows or loses an episode."""

import contextlib
import os
import time
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
from imagecodecs import png_encode
from numpy.typing import NDArray

from recorder.archive.read.arrays import ArchivedFrames
from recorder.console import review_plots
from recorder.console.review_changes import Changes
from recorder.console.review_pictures import depth_range, shaded
from recorder.console.review_table import Findings
from recorder.curate.corrections import Corrector
from recorder.curate.report.links import link_name
from recorder.curate.survey import ASSUMED_RATE_HZ
from recorder.media.codecs import encode_frame
from recorder.media.images import as_rgb, image_scale, image_size
from recorder.schema.arrays import PICTURES
from recorder.schema.episodes import Episode
from recorder.schema.episodes.stages import marks_of
from recorder.schema.policy_contract import stated_length_m
from recorder.schema.words import without_secrets
from recorder.store import DatasetError, ReplayBuffer
from recorder.store.episodes import brief_episode, episode_or_damage
from recorder.store.format.paths import DatasetPaths
from recorder.store.opening import is_native

_T = TypeVar("_T")
_ATTEMPTS = 3
_DEPTH_FRAMES, _DEPTH_STRIDE = 5, 4  # an episode's scale of depth is taken from these frames and pixels
_SETTLED_S = 2  # a folder that changed longer ago than this has a stamp that any new change will move


class NotFound(DatasetError):
    """No such episode, camera or step."""


class _Snapshot:
    """The dataset's index at one moment. It never changes, so threads can share it."""

    def __init__(self, location: str, reading: dict[str, Any], stamp: object) -> None:
        self.stamp = stamp  # of a store that is not one of our datasets, from before it was read
        if "://" not in location and not (
            os.path.isfile(location) or DatasetPaths(location).children(location)
        ):
            raise NotFound(f"Nothing has been recorded in {location} yet.")
        self.buffer = buffer = ReplayBuffer(location, **reading)
        self.paths = DatasetPaths(location) if buffer.is_native else None
        self.places = {episode_id: at for at, episode_id in enumerate(buffer.episode_ids)}
        self.cameras = buffer.declarations.keys_of(*PICTURES) if buffer.n_episodes else []
        self._white: dict[str, int] = {}

    def span(self, episode_id: str, step: int = 0) -> range:
        if episode_id not in self.places:
            raise NotFound(f"The dataset has no episode {episode_id}. It may have been discarded.")
        span = range(self.buffer.n_steps)[self.buffer.get_episode_slice(self.places[episode_id])]
        if not 0 <= step < len(span):
            raise NotFound(f"Episode {episode_id} has no step {step}.")
        return span

    def episode(self, episode_id: str) -> Episode:
        if self.paths is None:
            return self.buffer.episodes[self.places[episode_id]]
        return msgspec.structs.replace(
            episode_or_damage(self.paths, episode_id), steps=len(self.span(episode_id))
        )

    @cached_property
    def briefs(self) -> list[Episode]:
        if self.paths is None:
            return self.buffer.episodes
        pairs = zip(self.places, self.buffer.episode_lengths.tolist(), strict=True)
        return [msgspec.structs.replace(brief_episode(self.paths, i), steps=steps) for i, steps in pairs]

    def flags(self, span: slice) -> tuple[NDArray[Any], list[str]]:
        if (array := self.buffer.quality.get("flags")) is None:
            return np.zeros((span.stop - span.start, 0), np.uint8), []
        return array[span], array.attrs.get("columns", [])

    def times_s(self, span: slice) -> NDArray[Any]:
        """Another program's clock may be in any unit, so it counts only if it agrees with the rate."""
        buffer, clock = self.buffer, self.buffer.declarations.time_key
        even_s = np.arange(span.stop - span.start) / (buffer.rate_hz or ASSUMED_RATE_HZ)
        times_s = buffer[clock][span].ravel().astype(np.float64) if clock else even_s
        steps_s = np.diff(times_s)
        fits = len(steps_s) and (steps_s > 0).all() and 0.1 < np.median(steps_s) / even_s[1] < 10
        return times_s if fits else even_s

    def depths(self, camera: str, span: range) -> tuple[float, float]:
        """One range for a whole episode, so that a shade means the same distance in every frame."""
        frames = []
        for step in {span[(len(span) - 1) * n // (_DEPTH_FRAMES - 1)] for n in range(_DEPTH_FRAMES)}:
            with contextlib.suppress(DatasetError):  # the page says so when it comes to that frame
                frames.append(self.buffer[camera][step][::_DEPTH_STRIDE, ::_DEPTH_STRIDE])
        return depth_range(frames)

    def picture(
        self, camera: str, span: range, step: int, depths: tuple[float, float] | None
    ) -> tuple[bytes, str]:
        array = self.buffer[camera]
        if array.codec == "jpeg" and (self.paths or isinstance(array, ArchivedFrames)):
            return array.encoded(step), "image/jpeg"
        if self.buffer.declarations[camera].role == "depth":
            pixels = shaded(array[step].reshape(array.shape[1:3]), *depths or self.depths(camera, span))
        else:
            if camera not in self._white:
                self._white[camera] = image_scale(array)
            pixels = as_rgb(array[step : step + 1], scale=self._white[camera])[0]
            if array.codec != "lossless" and pixels.size > 1 << 16:  # PNG is too slow to play
                return encode_frame(pixels, "jpeg"), "image/jpeg"
        return bytes(png_encode(np.ascontiguousarray(pixels), level=1)), "image/png"


class ReviewedDataset:
    """Answers the Review page's questions about one dataset."""

    def __init__(self, path: Path | str, **reading: Any) -> None:
        self._given, self._reading = str(path), reading
        self.location: str = without_secrets(self._given)
        self._snapshot: _Snapshot | None = None
        self._findings, self._changes = Findings(), Changes(self._given)
        self._table: tuple[object, dict[str, Any]] = None, {}

    def _read(self, read: Callable[[_Snapshot], _T], *, fresh: bool = True) -> _T:
        """A failure may only mean that the writer has moved on, so try again from a new index."""
        attempt = 0
        while True:
            try:
                snapshot = self._snapshot
                if snapshot is None or attempt or fresh:
                    stamp = None if is_native(self._given) else self._changes.stamp()
                    if snapshot is None or attempt or snapshot.paths or stamp != snapshot.stamp:
                        snapshot = self._snapshot = _Snapshot(self._given, self._reading, stamp)
                found = read(snapshot)
                if fresh and snapshot.paths:
                    _ = snapshot.buffer.episode_ids  # which raises if an episode has moved meanwhile
                return found
            except DatasetError:
                if (attempt := attempt + 1) == _ATTEMPTS:
                    raise

    def table(self, *, quick: bool = False) -> dict[str, Any]:
        name = os.path.basename(self.location.rstrip("/"))
        table: dict[str, Any] = {
            "name": name,
            "link_name": link_name(self.location),
            "dataset": self.location,
            "rate_hz": None,
            "read_only": False,
            "episodes": [],
        }
        try:
            return table | self._read(lambda snapshot: self._listed(snapshot, quick))
        except NotFound:
            return table

    def _listed(self, snapshot: _Snapshot, quick: bool) -> dict[str, Any]:
        """Pages ask every few seconds, so a table is made again only if its files have changed."""
        buffer, paths, stamp = snapshot.buffer, snapshot.paths, _stamp(snapshot)
        if stamp is None or stamp != self._table[0]:
            rows = self._findings.rows(
                buffer, snapshot.briefs, lambda each: snapshot.episode(each.id), quick=quick
            )
            is_final = all(row["checked"] and row["status"] != "unreadable" for row in rows)
            listed = {"rate_hz": buffer.rate_hz, "read_only": paths is None, "episodes": rows}
            self._table = stamp if is_final else None, listed
        return self._table[1]

    def episode(
        self, episode_id: str, array: str | None = None, steps: slice = slice(None)
    ) -> dict[str, Any]:
        """The plots are of `array`, or else of the action and the sensors, and only of `steps`."""
        return self._read(lambda snapshot: _episode(snapshot, episode_id, array, steps))

    def values(self, episode_id: str, step: int, array: str | None = None) -> dict[str, Any]:
        """For each plot and each heat map, its exact values at one step."""

        def read(snapshot: _Snapshot) -> dict[str, Any]:
            at, buffer = snapshot.span(episode_id, step)[step], snapshot.buffer
            return review_plots.at_step(
                buffer.declarations, cache(lambda key: buffer[key][at : at + 1]), array
            )

        return self._read(read, fresh=False)

    def frame(
        self, episode_id: str, camera: str, step: int, depths: tuple[float, float] | None = None
    ) -> tuple[bytes, str]:
        """A picture that a browser can show, and its media type. `step` counts from the episode's start.

        `depths` are the near and far ends of the scale that the page shows beside a depth picture.
        """

        def read(snapshot: _Snapshot) -> tuple[bytes, str]:
            span = snapshot.span(episode_id, step)
            if camera not in snapshot.cameras:
                raise NotFound(f"The dataset has no camera {camera}.")
            return snapshot.picture(camera, span, span[step], depths)

        return self._read(read, fresh=False)

    def label(self, ids: list[str], change: dict[str, Any], seen: dict[str, Any]) -> dict[str, Any]:
        """By id: what its row now shows, whether it was no longer as `seen`, and how to undo the change."""
        if self._read(lambda snapshot: snapshot.paths, fresh=False) is None:
            raise DatasetError(f"{self.location} has nowhere to keep labels, so it is read-only.")
        corrector = Corrector(self._given)
        return {
            episode_id: {
                "row": corrector.values(episode_id, done.new, "outcome", "excluded", "task", "operator"),
                "stale": done.is_stale,
                "undo": corrector.undoing(episode_id, done),
            }
            for episode_id, done in corrector.correct(ids, change, seen).items()
        }


def _stamp(snapshot: _Snapshot) -> object:
    """What differs whenever the table would. None if a change could still go unseen."""
    if (paths := snapshot.paths) is None:
        return snapshot
    folders = filter(os.path.isdir, (paths.episodes, paths.labels))
    stamps = [os.stat(folder).st_mtime for folder in folders]
    is_settled = time.time() - max(stamps, default=0) > _SETTLED_S
    return (stamps, snapshot.buffer.n_steps, list(snapshot.places)) if is_settled else None


def _episode(snapshot: _Snapshot, episode_id: str, array: str | None, shown: slice) -> dict[str, Any]:
    steps, buffer = snapshot.span(episode_id), snapshot.buffer
    if (record := snapshot.episode(episode_id)).damage:
        raise DatasetError(record.damage)
    window = range(len(steps))[shown] or range(len(steps))
    span, part = slice(steps.start, steps.stop), slice(steps[window[0]], steps[window[-1]] + 1)
    declared, stage = buffer.declarations, buffer.declarations.key_of("stage")
    stages = buffer[stage][span].reshape(len(steps), -1)[:, 0] if stage else np.zeros(len(steps), int)
    read = cache(lambda key: buffer[key][part])
    return {
        "id": episode_id,
        "steps": len(steps),
        "clock": review_plots.clock(snapshot.times_s(span)),
        "cameras": [_camera(snapshot, key, record, steps) for key in snapshot.cameras],
        "window": [window.start, window.stop],
        "arrays": review_plots.other_arrays(declared),
        "plots": review_plots.plots(declared, read, array, window.start),
        "grids": review_plots.grids(declared, read, array),
        "flags": review_plots.flag_lanes(*snapshot.flags(span)),
        "stages": review_plots.stage_marks(stages),
        "stage_names": record.stages,
        "marks": marks_of(np.nan_to_num(stages).astype(int)) if stage else None,
    }


def _camera(snapshot: _Snapshot, key: str, episode: Episode, steps: range) -> dict[str, Any]:
    array, declared = snapshot.buffer[key], snapshot.buffer.declarations[key]
    if declared.role == "image":
        height, width = image_size(array.shape[1:])
        return {"key": key, "height": height, "width": width}
    near, far = snapshot.depths(key, steps)
    stated = (episode.devices.get(declared.device, {}), array.attrs)
    scale_m = next(filter(None, (stated_length_m(facts, "depth_scale_m") for facts in stated)), None)
    scale_m = scale_m or {"m": 1.0, "mm": 0.001}.get(str(declared.units))
    depth = {"near": near, "far": far, "scale_m": scale_m}
    return {"key": key, "height": array.shape[1], "width": array.shape[2], "depth": depth}
