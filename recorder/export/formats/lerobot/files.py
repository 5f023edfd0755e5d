"""LeRobot's numbered files, each holding a run of whole episodes."""

import json
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from recorder.export.formats.lerobot.features import SUBTASKS
from recorder.schema.errors import ExportError

FILES_A_CHUNK, DATA_FILE_MB, VIDEO_FILE_MB = 1000, 100, 200  # LeRobot's defaults
VIDEO_FILE_S = 1000  # later than this, float32 times can miss LeRobot's tolerance of 0.1 ms
_NUMBERED = "chunk-{chunk_index:03d}/file-{file_index:03d}"
DATA_PATH = f"data/{_NUMBERED}.parquet"
EPISODES_PATH = f"meta/episodes/{_NUMBERED}.parquet"
VIDEO_PATH = f"videos/{{video_key}}/{_NUMBERED}.mp4"


def parquet_writer(file: Any, schema: Any) -> Any:
    """Measured numbers seldom repeat, so a dictionary of them would cost both time and room."""
    return pq.ParquetWriter(file, schema, use_dictionary=SUBTASKS in schema.names)


class _Series:
    def __init__(self, folder: Path, pattern: str, **names: str) -> None:
        self._folder, self._pattern, self._names, self._number = folder, pattern, names, 0

    def _place(self) -> dict[str, int]:
        return dict(zip(("chunk_index", "file_index"), divmod(self._number, FILES_A_CHUNK), strict=True))

    def _new_path(self) -> str:
        path = self._folder / self._pattern.format(**self._names, **self._place())
        path.parent.mkdir(parents=True, exist_ok=True)
        return str(path)


class Tables(_Series):
    _file: Any = None
    _writer: Any = None

    def begin(self) -> dict[str, int]:
        """Where the next rows will go: to a new file if this one is full."""
        if self._file is not None and self._file.tell() >= DATA_FILE_MB * 2**20:
            self.close()
            self._number += 1
        return self._place()

    def write(self, table: Any) -> None:
        if self._writer is None:
            self._file = pa.OSFile(self._new_path(), "wb")
            self._writer = parquet_writer(self._file, table.schema)
        self._writer.write_table(table)

    def close(self) -> None:
        writer, file, self._writer, self._file = self._writer, self._file, None, None
        if writer is not None:
            with file:
                writer.close()


class Videos(_Series):
    """Joins episodes' videos without encoding them again."""

    def __init__(self, folder: Path, video_key: str, rate: Fraction) -> None:
        super().__init__(folder, VIDEO_PATH, video_key=video_key)
        self._rate, self._frames, self._bytes = rate, 0, 0
        self._container: Any = None

    def append(self, part: Path, frames: int) -> dict[str, float]:
        size = part.stat().st_size
        full = self._bytes + size > VIDEO_FILE_MB * 2**20 or self._frames + frames > VIDEO_FILE_S * self._rate
        if full and self._frames:
            self.close()
            self._number, self._frames, self._bytes = self._number + 1, 0, 0
        first = self._frames
        with av.open(str(part)) as source:
            template = source.streams.video[0]
            if self._container is None:
                self._container = av.open(self._new_path(), "w", format="mp4")
                self._container.add_stream_from_template(template, opaque=True)  # It needs no encoder.
                self._container.streams[0].time_base = template.time_base
            ticks = round(1 / (self._rate * (template.time_base or 1)))
            for packet in source.demux(template):
                if packet.size:
                    packet.pts = packet.dts = self._frames * ticks
                    packet.duration = ticks  # With none, the last frame falls outside the file's time.
                    packet.stream = self._container.streams[0]
                    self._container.mux(packet)
                    self._frames += 1
        self._bytes += size
        times_s = {"from_timestamp": first / self._rate, "to_timestamp": self._frames / self._rate}
        return {**self._place(), **{name: float(time_s) for name, time_s in times_s.items()}}

    def close(self) -> None:
        container, self._container = self._container, None
        if container is not None:
            container.close()


def to_column(values: NDArray[Any]) -> Any:
    """(steps, 1) is a plain column, (steps, n) one of lists, and (steps, H, W, 1) one of image files."""
    if values.ndim == 4:
        files = [{"bytes": _image_file(depth), "path": None} for depth in values]
        return pa.array(files, pa.struct([("bytes", pa.binary()), ("path", pa.string())]))
    flat = pa.array(values.ravel())
    return flat if values.shape[1] == 1 else pa.FixedSizeListArray.from_arrays(flat, values.shape[1])


def language_column(subtasks: list[tuple[float, str]], steps: int) -> Any:
    """LeRobot repeats an episode's whole list of sub-tasks on each of its steps."""
    text = pa.string()
    fields = {"role": text, "content": text, "style": text, "timestamp": pa.float32(), "camera": text}
    kind = pa.list_(pa.struct([*fields.items(), ("tool_calls", pa.list_(text))]))
    rows = [
        {"role": "assistant", "content": c, "style": "subtask", "timestamp": at_s} for at_s, c in subtasks
    ]
    return pa.array([rows], kind).take(np.zeros(steps, np.int64))


def from_column(column: Any) -> NDArray[Any]:
    """The values, flat."""
    column = column.combine_chunks()
    if pa.types.is_struct(column.type):
        files = (np.frombuffer(file, np.uint8) for file in column.field("bytes").to_pylist())
        return np.ravel([np.asarray(cv2.imdecode(file, cv2.IMREAD_UNCHANGED)) for file in files])
    flat = column.flatten() if pa.types.is_fixed_size_list(column.type) else column
    return flat.to_numpy(zero_copy_only=False)


def _image_file(depth: NDArray[Any]) -> bytes:
    done, file = cv2.imencode(".png" if depth.dtype == np.uint16 else ".tiff", depth)
    if not done:
        raise ExportError("A depth frame could not be encoded. Leave depth out of --keys.")
    return file.tobytes()


def write_tasks(path: Path, tasks: list[str]) -> None:
    """LeRobot reads this with pandas, and needs the task's text as the frame's index."""
    columns = [
        {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": dtype, "metadata": None}
        for name, kind, dtype in (("task_index", "int64", "int64"), ("task", "unicode", "object"))
    ]
    pandas = {"index_columns": ["task"], "column_indexes": [], "columns": columns}
    table = pa.table({"task_index": list(range(len(tasks))), "task": tasks})
    pq.write_table(table.replace_schema_metadata({"pandas": json.dumps(pandas)}), path)
