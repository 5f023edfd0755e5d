"""The arrays that a rig records, and whether a dataset can take them."""

import contextlib
import itertools
import math
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import numpy as np

from recorder.schema.action_space import ActionSpace
from recorder.schema.arrays import ACTION, REWARD, STAGE, TIME
from recorder.schema.errors import DatasetError
from recorder.schema.guess import stated_space
from recorder.schema.words import printable
from recorder.store.format.header import ENDS, ArraySpec, Header, StoredArray, read_header, read_length
from recorder.store.format.paths import STORE_NAME, DatasetPaths, neighbouring_format

DEFAULT_CHUNK_BYTES = 32 * 1024  # small, as each array's last chunk is rewritten at every checkpoint
_MEANING = ("columns", "units", "frame", "absolute", "shift_steps")


@dataclass(frozen=True)
class Layout:
    """The rate and the arrays of a dataset, and how a new one would be chunked."""

    rate_hz: float
    arrays: tuple[ArraySpec, ...]
    chunk_bytes: int = DEFAULT_CHUNK_BYTES
    chunk_steps: Mapping[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not 0 < self.rate_hz < math.inf:
            raise DatasetError(f"rate_hz must be a positive number, not {self.rate_hz}.")
        if self.chunk_bytes < 1:
            raise DatasetError(f"chunk_bytes must be positive, not {self.chunk_bytes}.")
        if not self.arrays:
            raise DatasetError("A dataset needs at least one array.")
        names = [(spec.group, spec.key) for spec in self.arrays]
        for group, key in names:
            if group not in ("data", "quality"):
                raise DatasetError(f"{key}: group must be data or quality, not {group!r}.")
            if names.count((group, key)) > 1:
                raise DatasetError(f"Two arrays are both called {key}. Rename one of the devices.")
        keys = sorted({key for _, key in names})
        if unknown := sorted(set(self.chunk_steps) - set(keys)):
            raise DatasetError(f"chunk_steps names {', '.join(unknown)}; the arrays are {', '.join(keys)}.")
        self.stored()

    @classmethod
    def of(cls, header: Header) -> "Layout":
        return cls(header.rate_hz, tuple(array.spec for array in header.layout))

    def stored(self) -> tuple[StoredArray, ...]:
        """The arrays as a new dataset would chunk them."""
        return tuple(StoredArray(spec, self._steps(spec)) for spec in self.arrays)

    def _steps(self, spec: ArraySpec) -> int:
        step_bytes = math.prod(spec.shape) * np.dtype(spec.dtype).itemsize
        fitting = max(1, self.chunk_bytes // step_bytes) if spec.codec == "rows" else 1
        return self.chunk_steps.get(spec.key, fitting)


def check_layout(path: str | os.PathLike[str], layout: Layout) -> None:
    """Raise DatasetError unless `layout` can be recorded into the folder `path`. Writes nothing."""
    paths = DatasetPaths(path)
    if paths.given == paths.store:
        read_header(paths)
        raise DatasetError(f"{paths.given} is the zarr store inside a dataset. Use {paths.root} instead.")
    if not os.path.lexists(paths.store):
        if not os.path.exists(paths.pruning):  # the writer first finishes that, and then asks again
            _check_new(paths)
        return
    header = read_header(paths)
    if read_length(paths, ENDS) and (found := list(differences(Layout.of(header), layout))):
        raise LayoutMismatch(paths.root, found, layout, joining_option([Layout.of(header), layout]))


class LayoutMismatch(DatasetError):
    """The rig has changed since the dataset's episodes were recorded."""

    def __init__(self, root: str, found: Sequence[str], wanted: Layout, joining: str | None) -> None:
        lines = "".join(f"\n  - {line}" for line in found)
        super().__init__(f"The rig does not match the dataset {root}:{lines}")
        self._root, self._wanted, self._joining = root, wanted, joining
        self.advise("recorder run --config RIG --dataset")

    def advise(self, command: str) -> "LayoutMismatch":
        """`command` is the start of one that records into the folder that follows it."""
        new = next(path for n in itertools.count(2) if self._takes(path := f"{self._root}-{n}"))
        old, new, both = map(shlex.quote, (self._root, new, f"{self._root}-all"))
        self.fix = f"To go on recording with this rig, in a new folder, run: {command} {new}"
        if self._joining:
            self.fix += (
                f"\nLater you can join the two: recorder merge {old} {new} {self._joining} --out {both}"
            )
        return self

    def _takes(self, path: str) -> bool:
        """The folder that was advised before is advised again, so that the data is split only once."""
        with contextlib.suppress(DatasetError):
            return not any(differences(Layout.of(read_header(DatasetPaths(path))), self._wanted))
        return not os.path.lexists(path)


def joining_option(layouts: Sequence[Layout]) -> str | None:
    """The option with which `recorder merge` joins these, if there is one."""
    if not all(math.isclose(each.rate_hz, layouts[0].rate_hz) for each in layouts):
        return None
    specs: dict[str, list[ArraySpec]] = {}
    for spec in (spec for each in layouts for spec in each.arrays if spec.group == "data"):
        specs.setdefault(spec.key, []).append(spec)
    alike = [key for key, every in specs.items() if all(is_alike(every[0], spec) for spec in every)]
    spaces = [stated_space(s.attrs.get("parts"), s.attrs.get("columns", ())) for s in specs.get(ACTION, ())]
    if specs.keys() - alike <= ({ACTION} if ActionSpace.union(spaces) else set()):
        return "--union"
    common = [key for key in alike if len(specs[key]) == len(layouts)]
    return f"--keys {','.join(common)}" if set(common) - {TIME, STAGE, REWARD} else None


def is_alike(first: ArraySpec, second: ArraySpec) -> bool:
    return _compared(first, False) == _compared(second, False)


def _check_new(paths: DatasetPaths) -> None:
    is_another = neighbouring_format(paths.root, lambda name: os.path.exists(f"{paths.root}/{name}"))
    if is_another or os.path.isdir(paths.rebuilt):
        read_header(paths)  # which names that format, or says that a repair was cut short
    nearest = paths.root
    while not os.path.lexists(nearest):
        nearest = os.path.dirname(nearest)
    if not os.path.isdir(nearest):
        raise DatasetError(f"{nearest} is a file, and a dataset is a folder. Choose another path.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise DatasetError(f"{nearest} is not writable. Change its permissions or choose another path.")
    check_not_nested(paths.root)
    # A killed writer may have left them empty.
    ours = (paths.episodes, paths.labels, paths.history, paths.raw)
    for name in sorted(paths.children(paths.root)):
        if (path := f"{paths.root}/{name}") not in ours or not os.path.isdir(path) or paths.children(path):
            raise DatasetError(
                f"{paths.root} is neither empty nor a dataset: it holds {printable(name)}.",
                fix=f"Give the dataset a folder of its own, such as {paths.root}/dataset.",
            )


def check_not_nested(path: str | os.PathLike[str]) -> None:
    """A dataset inside another would be moved, pruned and deleted with it."""
    for folder in Path(os.path.realpath(path)).parents:
        marks = (folder / STORE_NAME / "checksums", folder / ".zgroup", folder / "zarr.json")
        is_archive = os.path.exists(folder / "archive.json") and any(folder.glob("layout-*"))
        if is_archive or any(map(os.path.exists, marks)):
            kind = "archive" if is_archive else "dataset"
            raise DatasetError(
                f"{path} is inside the {kind} {folder}.", fix="Choose a folder beside that one."
            )


def differences(
    first: Layout, second: Layout, sides: tuple[str, str] = ("the dataset", "the rig"), *, exact: bool = False
) -> Iterator[str]:
    """Why steps of one layout cannot stand beside those of the other.

    A device that stores no array only has a column in the quality arrays, so those may differ unless `exact`.
    """
    a, b = sides
    if not math.isclose(first.rate_hz, second.rate_hz):
        yield f"rate_hz is {first.rate_hz:g} in {a} and {second.rate_hz:g} in {b}"
    ours, theirs = (
        {f"{s.group}/{s.key}": _compared(s, exact) for s in each.arrays} for each in (first, second)
    )
    for name in {**ours, **theirs}:
        if name not in ours or name not in theirs:
            yield f"{name} is in {a} but not in {b}" if name in ours else f"{name} is in {b} but not in {a}"
            continue
        for what, value in ours[name].items():
            if value != theirs[name][what]:
                yield f"{name}: {what} {value} in {a}, {theirs[name][what]} in {b}"


def meaning_of(header: Header) -> bytes:
    """The same for any two layouts whose steps mean the same, however they are chunked or described."""
    arrays = {array.name: _compared(array.spec, exact=True) for array in header.layout}
    return msgspec.json.encode([f"{header.rate_hz:.9g}", arrays], enc_hook=str, order="sorted")


def _compared(spec: ArraySpec, exact: bool) -> dict[str, object]:
    # Through JSON, as a stored layout has been, so that a tuple equals a list.
    meaning = {
        name: msgspec.json.decode(msgspec.json.encode(spec.attrs.get(name) or "not stated"))
        for name in _MEANING
    }
    if spec.attrs.get("absolute") is False:  # deltas, which is not the same as saying nothing
        meaning["absolute"] = False
    compared = {"shape": spec.shape, "dtype": np.dtype(spec.dtype), "codec": spec.codec, **meaning}
    return compared | {"shape": None, "columns": None} if spec.is_by_stream and not exact else compared
