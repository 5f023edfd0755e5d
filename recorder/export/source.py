"""The dataset that an export reads, and proof that it stood still meanwhile."""

import os
import threading
import zlib
from collections import OrderedDict, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.archive.read.paths import open_archive
from recorder.archive.read.view import ArchiveView
from recorder.export.options import ExportOptions
from recorder.export.realign import Realigned, realign
from recorder.media.images import as_rgb, image_scale
from recorder.schema.arrays import ACTION, REWARD, STAGE, TIME, Declarations
from recorder.schema.cameras import CAMERA_NUMBER, number_in, numbered
from recorder.schema.episodes import Episode
from recorder.schema.episodes.labels import Edits, digest_of_edits, new_disputes, union
from recorder.schema.errors import ExportError
from recorder.schema.guess import becomes_rgb_whole
from recorder.schema.words import without_secrets
from recorder.store import DatasetError, ReplayBuffer
from recorder.store.buffer import buffer_of, converted, view_of
from recorder.store.check.damage import damage_in, damage_of
from recorder.store.format.header import Header, StoredArray, read_header
from recorder.store.format.paths import DatasetPaths, video_file
from recorder.store.format.rawlog import has_whole_log
from recorder.store.format.records import is_unique
from recorder.store.opening import open_view
from recorder.store.read.converted import Reading
from recorder.store.read.local import CACHE_BYTES
from recorder.store.write.video_files import spare_bytes


class Source:
    """Reads the dataset that is exported, with a reader for each thread, and aligns it again if asked.

    `header` is None unless this is a folder in our format, or an archive.
    """

    def __init__(self, path: str | os.PathLike[str], options: ExportOptions) -> None:
        self._locate(path)
        self.latency_s, self.roles = dict(options.latency_s), dict(options.roles)
        self.asked_rate_hz = options.source_rate_hz
        self._white: dict[str, int] = {}
        self._rename, self._readings = dict(options.rename), list[Reading]()
        self.header = self._header()  # first, so that any later discard shows
        # The rate places other programs' videos.
        self.given_rate_hz = None if self.header else options.source_rate_hz
        self._start()
        self._ends = np.array(self.buffer.episode_ends)
        self._name_keys()

    def _name_keys(self) -> None:
        # By output name. Trainers refuse groups inside data/, so obs/state becomes obs_state.
        declared = self.buffer.declarations
        flat = {
            key: ACTION if each.role == "action" else key.replace("/", "_") for key, each in declared.items()
        }
        renamed = {key: new for key in flat if (new := self._rename.get(key) or self._rename.get(flat[key]))}
        for key in renamed:
            if declared[key].role in ("action", "reward", "stage") or key == declared.time_key:
                raise ExportError(f"{key} cannot be renamed, since each format has its own name for it.")
            if renamed[key] in (ACTION, REWARD, STAGE, TIME):
                raise ExportError(f"{key} cannot be called {renamed[key]}. To make it that, give it --role.")
        self.names = {name: key for key, name in (flat | renamed).items()}
        self.declarations = Declarations({name: declared[key] for name, key in self.names.items()})
        if twice := sorted(set(self.buffer) - set(self.names.values())):
            raise ExportError(
                f"{twice[0]} and another key would have the same name in the export. Rename one."
            )

    def _locate(self, path: str | os.PathLike[str]) -> None:
        self.location = os.fspath(path)  # only for opening it, as it may be signed; `path` is what is shown
        if "://" in self.location:
            self.path: str = without_secrets(self.location)
        else:
            self.path = self.location = os.path.abspath(os.path.expanduser(path))
        self._archive = open_archive(self.location)  # listed once, so every worker sees the same episodes
        self.paths = self._archive or DatasetPaths(self.path)

    def _start(self) -> None:
        self._local, self._lock = threading.local(), threading.Lock()
        self._realigned: OrderedDict[str, Realigned] = OrderedDict()

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("_local", "_lock", "_realigned")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start()

    def _header(self) -> Header | None:
        try:
            return self._archive.header if self._archive else read_header(self.paths)
        except DatasetError:
            return None  # another program's, or ReplayBuffer says what is wrong

    @property
    def buffer(self) -> ReplayBuffer:
        if not hasattr(self._local, "buffer"):
            self._local.buffer = converted(self._open(), self._readings)
        return self._local.buffer

    def _open(self) -> ReplayBuffer:
        if self._archive:
            return buffer_of(ArchiveView(self._archive, self.roles))
        buffer = ReplayBuffer(self.location, rate_hz=self.given_rate_hz, roles=self.roles)
        if self.paths.other_edits:
            view_of(buffer).paths.other_edits = self.paths.other_edits
        return buffer

    def take_edits(self, edits: Mapping[str, Edits]) -> None:
        """Other sources' edits of its episodes, by id, which count from now on. The source is not changed."""
        self.paths.other_edits = edits
        self._reopen()

    def read_as(self, readings: Sequence[Reading]) -> None:
        """From now on, these take the place of the stored arrays."""
        if self.latency_s and any(each.columns or each.is_delayed for each in readings):
            raise ExportError(f"{self.path} must be converted, so export it with --latency by itself first.")
        if readings:
            self._readings = list(readings)
            self._reopen()
            self._name_keys()

    def _reopen(self) -> None:
        self._start()

    @property
    def unreadable(self) -> dict[str, str]:
        """By id, why each episode that the buffer cannot even list is damaged."""
        return self._archive.unreadable if self._archive else {}

    def array(self, name: str) -> Any:
        if name.startswith("quality/"):
            return self.buffer.quality[name.removeprefix("quality/")]
        return self.buffer[self.names[name]]

    def stored(self, name: str) -> StoredArray | None:
        """How one of our datasets holds this array."""
        path = name if name.startswith("quality/") else f"data/{self.names.get(name)}"
        return (
            next((array for array in self.header.layout if array.name == path), None) if self.header else None
        )

    def camera_numbers(self) -> dict[str, int]:
        """Of every camera, so that --keys renumbers none. One that is renamed to camera_<n> gets n."""
        cameras = self.declarations.keys_of("image")
        asked = [(name, number_in(name)) for name in cameras if name != self.names[name]]
        stated = [(name, self.array(name).attrs.get(CAMERA_NUMBER)) for name in cameras]
        return numbered(sorted(cameras), [*asked, *stated])

    def no_rate(self) -> ExportError:
        return ExportError(f"{self.path} does not state its rate. Give it with --source-rate-hz.")

    def to_rgb(self, name: str, frames: NDArray[Any]) -> NDArray[Any]:
        if self.declarations[name].guessed and not becomes_rgb_whole(frames):
            raise ExportError(
                f"{name} was guessed to be an image, but 8-bit RGB would lose some of its values. Give "
                f"--role {self.names[name]}=image to convert it, or the role numbers to keep them."
            )
        try:
            if name not in self._white:  # once a key, or a dark block would be scaled differently
                self._white[name] = image_scale(self.array(name))
            return as_rgb(frames, scale=self._white[name])
        except DatasetError as error:
            raise ExportError(
                f"{name} cannot be read as RGB ({error}) Store it as uint8, or leave it out with --keys."
            ) from error

    def realigned(self, episode: Episode, span: range) -> Realigned:
        with self._lock:
            if episode.id not in self._realigned:
                self._realigned[episode.id] = realign(self.buffer, self.paths, episode, span, self.latency_s)
                while len(self._realigned) > 1 and (
                    sum(done.nbytes for done in self._realigned.values()) > CACHE_BYTES
                ):
                    self._realigned.popitem(last=False)
            return self._realigned[episode.id]

    def length(self, episode: Episode, span: range) -> int:
        return self.realigned(episode, span).length if self.latency_s else len(span)

    def stored_steps(
        self, episode: Episode, span: range, name: str, steps: range | NDArray[Any]
    ) -> NDArray[np.int64]:
        """Which of the source's steps hold these frames."""
        if self.latency_s:
            return (
                span.start + self.realigned(episode, span).stored_steps(self.names[name])[np.asarray(steps)]
            )
        return span.start + np.asarray(steps)

    def read(self, episode: Episode, span: range, name: str, steps: range) -> NDArray[Any]:
        """`steps` count from the start of the episode."""
        if not self.latency_s:
            return self.array(name)[span.start + steps.start : span.start + steps.stop : steps.step]
        rows, key = self.realigned(episode, span).rows, self.names.get(name, name)
        if key in rows and not (key == STAGE and episode.marks is not None):  # the log has the old marks
            return rows[key][steps.start : steps.stop : steps.step]
        return self.array(name)[self.stored_steps(episode, span, name, steps)]

    @property
    def id_prefix(self) -> str:
        """Other programs' stores all count from 0, so beside other sources their ids need a prefix."""
        buffer = self.buffer
        counts = self.header is None and buffer.episode_ids == list(map(str, range(buffer.n_episodes)))
        return f"{zlib.crc32(self.location.encode(errors='replace')):08x}-" if counts else ""

    def damage(self, run: Sequence[int], names: Sequence[str]) -> list[str]:
        """Why each of these neighbouring episodes cannot be exported, or "".

        New checksums must not come to vouch for damage.
        """
        first, last = (self.buffer.get_episode_slice(run[end]) for end in (0, -1))
        if len(run) > 1 and not damage_in(map(self.array, names), slice(first.start, last.stop), deep=True):
            names = ()  # only their records and logs are left to look at
        return [self._damage(index, names) for index in run]

    def _damage(self, index: int, names: Sequence[str]) -> str:
        buffer = self.buffer
        if why := damage_of(buffer, index, map(self.array, names), deep=True):
            self.check_unchanged()  # a discard looks like damage too
        elif self.latency_s and self.header and not has_whole_log(self.paths, buffer.episodes[index].id):
            why = "its raw log, which --latency needs, is cut or damaged."
        return why

    def whole_video(self, episode: Episode, span: range, name: str) -> str | None:
        """The file whose frames are exactly these steps of a camera, if there is one that will not change."""
        if not (stored := self.stored(name)) or not stored.is_video:
            return None
        if self.latency_s or episode.status == "recording":
            return None
        path = f"{self.paths.root}/{video_file(episode.id, stored.spec.key)}"
        return path if self._archive or spare_bytes(self.paths, path, len(span)) == 0 else None

    def check_unchanged(self) -> None:
        """Recording may go on. A discard or an undo may not."""
        if self.header is not None:
            header = self._header()
            same = header is not None and header.generation == self.header.generation
        else:
            same = np.array_equal(ReplayBuffer(self.location).episode_ends[: len(self._ends)], self._ends)
        if not same:
            raise ExportError(
                f"An episode of {self.path} was discarded, pruned or brought back meanwhile. Run it again."
            )


class LatestBuffer(threading.local):
    """What each thread has open. It comes to another process empty."""

    location: str
    buffer: ReplayBuffer

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return LatestBuffer, ()


class SourceAmongMany(Source):
    """A thread keeps only its latest source open, so caches do not grow with the number of sources."""

    def __init__(self, path: str, latest: LatestBuffer, options: ExportOptions) -> None:
        """The options' rate is only for a source that states none of its own."""
        self._latest = latest
        is_stated = options.source_rate_hz and open_view(path, {}, roles=options.roles).rate_is_stated
        super().__init__(path, replace(options, source_rate_hz=None) if is_stated else options)

    def _reopen(self) -> None:
        super()._reopen()
        self._latest.location = ""

    @property
    def buffer(self) -> ReplayBuffer:
        if getattr(self._latest, "location", None) != self.location:
            self._latest.buffer = converted(self._open(), self._readings)
            self._latest.location = self.location
        return self._latest.buffer


def share_labels(sources: Sequence[Source]) -> list[str]:
    """An episode that several sources know gets every edit that any has. Returns the notes on disputes."""
    if len(sources) < 2:
        return []
    histories, lengths = defaultdict[str, list[Edits]](list), []
    for source in sources:
        lengths.append(
            own := dict(zip(source.buffer.episode_ids, source.buffer.episode_lengths.tolist(), strict=True))
        )
        for episode_id, edits in view_of(source.buffer).histories().items():
            if episode_id in own or is_unique(episode_id):
                histories[episode_id].append(edits)
    shared = {i: union(*each) for i, each in histories.items() if len(set(map(digest_of_edits, each))) > 1}
    notes = []
    for source, own in zip(sources, lengths, strict=True):
        if not source.id_prefix and (others := {i: shared[i] for i in own if i in shared}):
            source.take_edits(others)
            notes += [note for i in others for note in new_disputes(i, own[i], shared[i], *histories[i])]
    return list(dict.fromkeys(notes))
