"""What the folder `meta` of a LeRobot dataset says. Each part that is wrong is named, and the rest serves."""

import json
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from recorder.schema.errors import DatasetError

PARQUET_ERRORS = (pa.ArrowException, OSError)
_VERSIONS = ("v2.0", "v2.1", "v3.0")
_T = TypeVar("_T")


class LeRobotInfo(msgspec.Struct):
    features: dict[str, dict[str, Any]]
    data_path: str
    fps: Annotated[float, msgspec.Meta(ge=1e-3, le=1e5)] | None = None
    video_path: str | None = None
    chunks_size: Annotated[int, msgspec.Meta(ge=1)] = 1000
    robot_type: Any = None
    total_episodes: int = 0
    total_frames: int | None = None


class _Listed(msgspec.Struct):
    episode_index: int
    length: int | None = None
    tasks: list[str] | str | None = None


class _Place(msgspec.Struct):
    chunk_index: int
    file_index: int
    from_timestamp: float
    to_timestamp: float


class VideoSpan(NamedTuple):
    """The part of a file that shows one episode. Its times count from the start of that file."""

    path: Path
    from_s: float = 0.0
    to_s: float = float("inf")


class LeRobotMeta:
    """A dataset's description, its tasks, and its table of episodes."""

    def __init__(self, root: Path, problems: list[str]) -> None:
        self.root, self._problems = root, problems
        try:
            stated = json.loads((root / "meta/info.json").read_bytes())
            self.version = msgspec.convert(stated, dict).get("codebase_version")
            if self.version not in _VERSIONS:
                raise DatasetError(
                    f"{root} has LeRobot's format {self.version}, and only {', '.join(_VERSIONS)} are read.",
                    fix="Convert it with LeRobot's own script, or upgrade robot-recorder.",
                )
            self.info = msgspec.convert(stated, LeRobotInfo)
        except (ValueError, msgspec.ValidationError) as error:
            raise DatasetError(
                f"{root}/meta/info.json is wrong ({error}).", fix="Download it again."
            ) from error
        self.is_v3 = self.version == "v3.0"
        self.tasks: dict[Any, str] = {}
        for row in self._rows("meta/tasks.parquet" if self.is_v3 else "meta/tasks.jsonl"):
            # In v3 the text is a pandas index, whose column has no fixed name.
            texts = [value for value in (row.get("task"), *row.values()) if isinstance(value, str)]
            self.tasks[row.get("task_index")] = texts[0] if texts else ""
        self.listed: dict[int, _Listed] = {}
        self.cameras = [name for name, each in self.info.features.items() if each.get("dtype") == "video"]
        self._spans: dict[tuple[int, str], VideoSpan] = {}
        for row in self._rows("meta/episodes/*/*.parquet" if self.is_v3 else "meta/episodes.jsonl"):
            if listed := self._converted(row, _Listed, "A row of the table of episodes"):
                self.listed[listed.episode_index] = listed
                self._place_videos(listed.episode_index, row)

    def _converted(self, row: Any, kind: type[_T], what: str) -> _T | None:
        try:
            return msgspec.convert(row, kind, strict=False)
        except msgspec.ValidationError as error:
            self._problems.append(f"{what} is wrong ({error}).")
            return None

    def _rows(self, pattern: str) -> Iterator[dict[str, Any]]:
        if not (paths := sorted(self.root.glob(pattern))):
            self._problems.append(f"{pattern} is missing.")
        for path in paths:
            try:
                yield from _parquet_rows(path) if self.is_v3 else self._lines(path)
            except PARQUET_ERRORS as error:
                self._problems.append(unreadable(path, error))

    def _lines(self, path: Path) -> Iterator[dict[str, Any]]:
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                try:
                    yield from [msgspec.convert(json.loads(line), dict)] if line.strip() else ()
                except (ValueError, msgspec.ValidationError) as error:
                    self._problems.append(unreadable(path, f"line {number}: {error}"))

    def _place_videos(self, index: int, row: dict[str, Any]) -> None:
        for camera in self.cameras if self.is_v3 else ():
            fields = {name: row.get(f"videos/{camera}/{name}") for name in _Place.__struct_fields__}
            if any(value is not None for value in fields.values()) and (
                place := self._converted(fields, _Place, f"The place of {camera} in episode {index}")
            ):
                path = self._path(self.info.video_path, video_key=camera, **msgspec.structs.asdict(place))
                self._spans[index, camera] = VideoSpan(path, place.from_timestamp, place.to_timestamp)

    def _path(self, pattern: str | None, **fields: Any) -> Path:
        try:
            return self.root / (pattern or "videos").format(**fields)
        except (LookupError, ValueError, AttributeError, TypeError) as error:
            raise DatasetError(
                f"{self.root}/meta/info.json has the path {pattern}, which is not one of {self.version}.",
                fix="Correct that path, or its codebase_version.",
            ) from error

    def _v2_path(self, pattern: str | None, index: int, camera: str = "") -> Path:
        chunk = index // self.info.chunks_size
        return self._path(pattern, episode_chunk=chunk, episode_index=index, video_key=camera)

    def data_files(self) -> list[tuple[Path, int | None]]:
        """Each with the one episode that it holds, or None where its rows say whose they are."""
        if self.is_v3:
            pattern = re.sub(r"(\{[^}]*\})+", "*", self.info.data_path).lstrip("/")
            return [(path, None) for path in sorted(self.root.glob(pattern))]
        indexes = self.listed or range(self.info.total_episodes)
        return [(self._v2_path(self.info.data_path, index), index) for index in indexes]

    def span(self, index: int, camera: str) -> VideoSpan | None:
        if self.is_v3:
            return self._spans.get((index, camera))
        return VideoSpan(self._v2_path(self.info.video_path, index, camera))

    def overlaps(self, slack_s: float) -> dict[int, str]:
        """By episode, why its pictures may be another's."""
        found, spans = {}, sorted((span, index) for (index, _), span in self._spans.items())
        for (first, a), (second, b) in pairwise(spans):
            if first.path == second.path and second.from_s < first.to_s - slack_s:
                found[a] = found[b] = f"episodes {a} and {b} are given the same frames of {first.path}."
        return found


def _parquet_rows(path: Path) -> Iterator[dict[str, Any]]:
    with pq.ParquetFile(path) as file:
        names = [name for name in file.schema_arrow.names if not name.startswith("stats/")]
        for batch in file.iter_batches(1024, columns=names):
            yield from batch.to_pylist()


def is_pointer(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(23) == b"version https://git-lfs"


def unreadable(path: Path, why: object) -> str:
    if not path.is_file():
        return f"{path} is missing."
    if path.stat().st_size < 200 and is_pointer(path):
        return f"{path} is only a pointer. Run `git lfs pull` in the dataset's folder."
    return f"{path} cannot be read ({why})."
