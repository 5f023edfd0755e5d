"""Reads a dataset an episode at a time, and keeps only what the ranking and the report need."""

import contextlib
import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.curate.jumps import first_jump
from recorder.media.images import DARK_LEVEL, image_scale
from recorder.schema.arrays import SIGNALS, Declaration
from recorder.schema.episodes import Episode
from recorder.schema.episodes.idle import active_span, rests_of
from recorder.schema.errors import Unreachable
from recorder.schema.flags import ABSENT, DARK, FLAG_NAMES, HELD
from recorder.schema.guess import what_was_guessed
from recorder.schema.parts import KINDS
from recorder.store import DatasetError, ReplayBuffer
from recorder.store.check.damage import damage_in
from recorder.work import Progress, parallel_map, workers_needing

ASSUMED_RATE_HZ = 10.0  # only to judge pauses, in a store that states no rate
OFFSET_BIN_MS, _OFFSET_BINS = 0.05, 10_000
_MAX_COLUMNS, _MAX_SENSOR_COLUMNS = 64, 16
_OVERVIEW = ("lowest", "mean", "highest")
_SAMPLE_VALUES = 1_500_000
_BLOCK_BYTES = 4 << 20


@dataclass
class Facts:
    """What was measured of one episode. Steps count from its start."""

    index: int
    episode: Episode
    span: range
    low: dict[str, NDArray[Any]] = field(default_factory=dict)  # by key, for each column
    high: dict[str, NDArray[Any]] = field(default_factory=dict)
    not_finite: list[str] = field(default_factory=list)
    active: slice | None = None
    jump: tuple[int, str] | None = None  # the first step that the action jumps to, and how far
    flags: dict[tuple[str, int], tuple[int, int]] = field(default_factory=dict)  # count, first step
    late_steps: int = 0
    backward_steps: int = 0
    damage: str = ""


class Survey:
    """What a dataset holds, and the facts of its episodes once `survey_dataset` has read them."""

    def __init__(self, buffer: ReplayBuffer) -> None:
        self.buffer, self.declared, self.facts = buffer, buffer.declarations, list[Facts]()
        self.action = self.declared.key_of("action")
        signals = (self.declared[key] for key in self.declared.keys_of("action", *SIGNALS))
        self.columns = {
            each.key: each.column_names for each in signals if each.parts or 0 < each.size <= _MAX_COLUMNS
        }
        flags = buffer.quality.get("flags")
        self.streams = list(flags.attrs.get("columns", ())) if flags else []
        self.offsets = np.zeros((len(self.streams), _OFFSET_BINS), np.int64)  # a histogram for each stream
        self.worst_offset_ms = np.zeros(len(self.streams))
        self.samples: dict[str, NDArray[Any]] = {}  # evenly spaced steps of the action and of each sensor
        self.notes = [
            *(note for array in buffer.values() for note in array.notes),
            *what_was_guessed(self.declared),
        ]
        self.cameras: dict[str, int] = {}  # what white is in each
        for key in self.declared.keys_of("image"):
            try:
                self.cameras[key] = image_scale(buffer[key])
            except Unreachable:
                raise
            except DatasetError as error:
                self.notes.append(f"{key} is not shown: {error}")
        # The recorder has judged the frames of its own cameras. Those of other programs have to be read.
        self.unjudged = [camera for camera in self.cameras if camera not in self.streams]

    def limits(self, key: str) -> tuple[NDArray[Any], NDArray[Any]]:
        """Over every step. Low is above high for a column with no finite value."""
        none = np.full(len(self.columns[key]), np.inf)
        low = np.min([facts.low.get(key, none) for facts in self.facts], axis=0)
        return low, np.max([facts.high.get(key, -none) for facts in self.facts], axis=0)

    def flag_totals(self) -> Counter[tuple[str, int]]:
        totals: Counter[tuple[str, int]] = Counter()
        for facts in self.facts:
            totals.update({flag: count for flag, (count, _) in facts.flags.items()})
        return totals

    @property
    def worker_bytes(self) -> int:
        chunks = (math.prod(a.chunks) * a.dtype.itemsize for a in self.buffer.values())
        return 4 * _BLOCK_BYTES + 3 * max(chunks, default=0)


def survey_dataset(buffer: ReplayBuffer, progress: Progress) -> Survey:
    survey = Survey(buffer)
    shown = {key: survey.declared[key] for key in survey.declared.keys_of("action", "sensor")}
    width = sum(len(overview_names(each)) for each in shown.values())
    stride, samples = max(1, math.ceil(buffer.n_steps * width / _SAMPLE_VALUES)), defaultdict(list)

    def read(pair: tuple[int, Episode]) -> tuple[Facts, dict[str, NDArray[Any]], list[NDArray[Any]]]:
        facts, values, offsets_ms = episode_facts(survey, *pair, deep=True), {}, []
        with contextlib.suppress(DatasetError):  # its facts say what is damaged
            span = facts.span
            steps = np.arange(span.start + -span.start % stride, span.stop, stride)
            values = {
                key: overview(buffer[key][steps], each)
                for key, each in shown.items()
                if key not in facts.not_finite
            }
            offsets_ms = _offsets_ms(buffer, slice(span.start, span.stop))
        return facts, values, offsets_ms

    progress.start("Reading", buffer.n_steps)
    with workers_needing(survey.worker_bytes):
        for facts, values, offsets_ms in parallel_map(read, enumerate(buffer.episodes)):
            survey.facts.append(facts)
            for key, rows in values.items():
                samples[key].append(rows)
            for at, column in enumerate(offsets_ms):
                bins = np.minimum(column / OFFSET_BIN_MS, _OFFSET_BINS - 1).astype(int)
                survey.offsets[at] += np.bincount(bins, minlength=_OFFSET_BINS)
                survey.worst_offset_ms[at] = column.max(initial=survey.worst_offset_ms[at])
            progress.advance(len(facts.span))
    survey.samples = {key: np.concatenate(parts) for key, parts in samples.items()}
    return survey


def overview_names(declared: Declaration) -> tuple[str, ...]:
    """An array with too many numbers to show one by one is shown as its lowest, its mean and its highest."""
    is_large = declared.size > (_MAX_COLUMNS if declared.role == "action" else _MAX_SENSOR_COLUMNS)
    return (
        _OVERVIEW if is_large and not declared.parts and declared.role not in KINDS else declared.column_names
    )


def overview(steps: NDArray[Any], declared: Declaration) -> NDArray[Any]:
    rows = steps.reshape(len(steps), declared.size)
    if overview_names(declared) is _OVERVIEW:
        rows = np.stack([rows.min(axis=1), rows.mean(axis=1, dtype=np.float64), rows.max(axis=1)], axis=1)
    return rows.astype(np.float64)


def episode_facts(survey: Survey, index: int, episode: Episode, *, deep: bool) -> Facts:
    """Without `deep`, the recorder's own frames are only counted, which is quick enough for the console."""
    buffer, part = survey.buffer, survey.buffer.get_episode_slice(index)
    facts = Facts(index, episode, range(part.start, part.stop))
    judged = [array for key, array in buffer.items() if key not in survey.unjudged]
    if episode.status != "recording":
        facts.damage = damage_in([*judged, *buffer.quality.values()], part, deep=deep)
    try:
        actions = _rows(survey, facts, _times(survey, facts))
        for stream, column in zip(
            survey.streams, buffer.quality["flags"][part].T if survey.streams else (), strict=True
        ):
            for bit in FLAG_NAMES if column.any() else ():
                _note(facts, stream, bit, column & bit)
        for camera in survey.unjudged:
            _frames(survey, facts, camera, actions)
    except Unreachable:
        raise
    except DatasetError as error:
        facts.damage = facts.damage or str(error)
    return facts


def _rows(survey: Survey, facts: Facts, gaps_s: NDArray[Any]) -> NDArray[Any] | None:
    buffer, span, actions = survey.buffer, facts.span, None
    for key in survey.columns:
        values = buffer[key][span.start : span.stop].reshape(len(span), -1).astype(np.float64)
        finite = np.isfinite(values)
        facts.low[key] = values.min(axis=0, where=finite, initial=np.inf)
        facts.high[key] = values.max(axis=0, where=finite, initial=-np.inf)
        if not finite.all():
            facts.not_finite.append(key)
        elif key == survey.action:
            actions, rests = values, rests_of(survey.declared[key])
            facts.active = active_span(values, rests, buffer.rate_hz or ASSUMED_RATE_HZ)
            facts.jump = first_jump(values, gaps_s, survey.declared.action_space, facts.episode)
    return actions


def _offsets_ms(buffer: ReplayBuffer, span: slice) -> list[NDArray[Any]]:
    if not {"flags", "offset_s"} <= buffer.quality.keys():
        return []
    offsets_ms = np.abs(buffer.quality["offset_s"][span]) * 1e3
    present = (buffer.quality["flags"][span] & ABSENT == 0) & np.isfinite(offsets_ms)
    return [column[keep] for column, keep in zip(offsets_ms.T, present.T, strict=True)]


def _note(facts: Facts, stream: str, bit: int, steps: NDArray[Any]) -> None:
    if (found := np.flatnonzero(steps)).size:
        facts.flags[stream, bit] = len(found), int(found[0])


def _times(survey: Survey, facts: Facts) -> NDArray[Any]:
    """Count the steps that are out of time. Returns the seconds from each step to the next."""
    gaps_s = np.full(len(facts.span) - 1, 1 / (survey.buffer.rate_hz or ASSUMED_RATE_HZ))
    key = survey.declared.time_key
    if key and gaps_s.size:
        intervals = np.diff(survey.buffer[key][facts.span.start : facts.span.stop].ravel().astype(np.float64))
        facts.backward_steps = int(np.count_nonzero(intervals <= 0))
        if (usual := np.median(intervals)) > 0:  # another program's clock may be in any unit
            facts.late_steps = int(np.count_nonzero(intervals > 1.5 * usual))
            gaps_s *= np.maximum(intervals / usual, 1)
    return gaps_s


def _frames(survey: Survey, facts: Facts, camera: str, actions: NDArray[Any] | None) -> None:
    """Find black frames, and a picture that stands still for half a second while the action changes."""
    array, span, previous = survey.buffer[camera], facts.span, None
    size = max(1, _BLOCK_BYTES // (math.prod(array.shape[1:]) * array.dtype.itemsize))
    black, same = [], []
    for start in range(span.start, span.stop, size):
        for frame in array[start : min(start + size, span.stop)]:
            black.append(frame.max() < DARK_LEVEL / 255 * survey.cameras[camera])
            same.append(previous is not None and not black[-1] and np.array_equal(frame, previous))
            previous = frame
    held = np.zeros(len(span), bool)
    edges = np.flatnonzero(np.diff(same, prepend=False, append=False)).tolist()
    for first, stop in zip(edges[::2], edges[1::2], strict=True):
        moving = actions is None or (actions[first:stop] != actions[first - 1 : stop - 1]).any(1).mean() > 0.5
        held[first:stop] = moving and stop - first >= (survey.buffer.rate_hz or ASSUMED_RATE_HZ) / 2
    _note(facts, camera, DARK, np.array(black))
    _note(facts, camera, HELD, held)
