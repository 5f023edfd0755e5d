"""One layout for the episodes of HDF5 files, and their steps in it."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from recorder.foreign.importing.hdf5 import facts
from recorder.foreign.importing.hdf5.colours import are_swapped
from recorder.foreign.importing.hdf5.survey import (
    ALOHA,
    ROBOMIMIC,
    UNREADABLE,
    Demo,
    demos_in,
    encoded,
    row_bytes,
)
from recorder.foreign.importing.source import (
    ImportOptions,
    ImportSource,
    SourceEpisode,
    SourceStep,
    picture_bytes,
)
from recorder.media.codecs import SWAPPED_JPEG, decode_frame, encode_frame
from recorder.schema.arrays import ACTION, REWARD
from recorder.schema.episodes.pairing import SHIFT
from recorder.schema.errors import DatasetError
from recorder.schema.flags import warnings_of
from recorder.store.format.header import ArraySpec
from recorder.store.format.layout import Layout

_USUAL_RATE_HZ = {ROBOMIMIC: 20.0, ALOHA: 50.0}
_BLOCK_BYTES = 32 << 20
_MOST_NAMED = 3


def open_source(path: Path, options: ImportOptions) -> ImportSource:
    problems, guesses = list[str](), list[str]()
    demos = list(demos_in(path, problems))
    problems += [f"{demo.name} has no steps." for demo in demos if not demo.arrays]
    if not (demos := [demo for demo in demos if demo.arrays]):
        raise DatasetError("\n".join([f"{path} has no episode that can be read.", *problems]))
    rate_hz = _rate_hz(demos, options, guesses)
    demos = [demo for demo in demos if _belongs(demo, demos[0], rate_hz, problems)]
    is_swapped = are_swapped(demos, options.swap_colours, guesses)
    specs = tuple(
        replace(spec, codec=SWAPPED_JPEG) if is_swapped and spec.codec == "jpeg" else spec
        for spec in _specs(demos, problems)
    )
    guesses += _guesses(specs)
    source = ImportSource(demos[0].format, Layout(rate_hz, specs), (), 0, guesses, problems)
    source.n_steps = sum(demo.n_steps for demo in demos)
    earning = {demo.file for demo in demos if demo.has_earned}
    source.episodes = (_episode(demo, source, options, is_judged=demo.file in earning) for demo in demos)
    return source


def _rate_hz(demos: Sequence[Demo], options: ImportOptions, guesses: list[str]) -> float:
    first = demos[0]
    if stated_hz := facts.rate_hz_in(first.facts):
        if options.rate_hz and not math.isclose(options.rate_hz, stated_hz):
            raise DatasetError(f"{first.name} states {stated_hz:g} Hz.", fix="Leave out --source-rate-hz.")
        return stated_hz
    if options.rate_hz:
        return options.rate_hz
    rate_hz = first.sim_rate_hz or _USUAL_RATE_HZ[first.format]
    why = "that of the simulator's time in `states`" if first.sim_rate_hz else f"usual in {first.format}"
    guesses.append(f"The rate is {rate_hz:g} Hz, which is {why}. If it is not, give --source-rate-hz.")
    return rate_hz


def _belongs(demo: Demo, first: Demo, rate_hz: float, problems: list[str]) -> bool:
    own_hz = facts.rate_hz_in(demo.facts) or rate_hz
    if demo.format != first.format or not math.isclose(own_hz, rate_hz):
        why = f"is {demo.format} at {own_hz:g} Hz"
    elif (has_deltas := facts.has_deltas(demo.facts)) != facts.has_deltas(first.facts):
        says = "says" if has_deltas else "does not say"
        why = f"{says} that its actions are deltas, unlike {first.file.name}"
    else:
        return True
    problems.append(f"{demo.file.name} {why}, so import it by itself.")
    return False


def _form(spec: ArraySpec) -> tuple[Any, ...]:
    return spec.shape, np.dtype(spec.dtype).kind


def _specs(demos: Sequence[Demo], problems: list[str]) -> tuple[ArraySpec, ...]:
    """Every array that any episode has, in the form that most have. The others lose it."""
    specs, lacking = [], dict[str, list[str]]()
    for demo in demos:
        for path, why in demo.left_out.items():
            lacking.setdefault(f"{path} is left out, as {why}", []).append(demo.name)
    for key in dict.fromkeys(key for demo in demos for key in demo.arrays):
        own = [demo.arrays[key][1] for demo in demos if key in demo.arrays]
        [(usual, _)] = Counter(map(_form, own)).most_common(1)
        own = [spec for spec in own if _form(spec) == usual]
        # Only lossless storage holds the pictures of every episode, if some are not JPEG.
        spec = next((spec for spec in own if spec.codec != "jpeg"), own[0])
        spec = replace(spec, dtype=np.result_type(*{each.dtype for each in own}).name)
        specs.append(replace(spec, attrs=spec.attrs | _pairing(key, demos[0])))
        for demo in demos:
            if key not in demo.arrays or _form(demo.arrays[key][1]) != usual:
                how = f"of the shape {demo.arrays.pop(key)[1].shape}" if key in demo.arrays else "missing"
                lacking.setdefault(f"{key} is {how}, so it is marked absent", []).append(demo.name)
    for what, names in lacking.items():
        more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
        problems.append(f"In {', '.join(names[:_MOST_NAMED])}{more}, {what}.")
    return tuple(specs)


def _pairing(key: str, demo: Demo) -> dict[str, Any]:
    """Both programs store an observation with the action that was then taken, and with what that earned."""
    if key == ACTION and facts.has_deltas(demo.facts):
        return {SHIFT: 1, "absolute": False}
    return {SHIFT: 1} if key in (ACTION, REWARD) else {}


def _guesses(specs: Sequence[ArraySpec]) -> Iterator[str]:
    if states := [spec.key for spec in specs if spec.attrs.get("role") == "state"]:
        yield f"The robot's state is {', '.join(states)}."
    if others := [spec.key for spec in specs if spec.key != ACTION and ACTION in spec.key]:
        yield f"Policies learn `action` alone. These are kept beside it: {', '.join(others)}."


def _episode(demo: Demo, source: ImportSource, options: ImportOptions, *, is_judged: bool) -> SourceEpisode:
    task, outcome = facts.task_in(demo.facts) or options.task or "", facts.outcome_in(demo.facts)
    if not task and (task := facts.environment_in(demo.facts)):
        source.guesses.append(f"The task is the environment's name, {task}. For another, give --task.")
    if not outcome and is_judged and facts.has_sparse_rewards(demo.facts) and REWARD in demo.arrays:
        outcome = "success" if demo.has_earned else "failure"
        source.guesses.append("The rewards are sparse, so an episode is a success if it earned any.")
    episode = SourceEpisode(demo.name, (), task, metadata={"attributes": demo.facts}, outcome=outcome)
    episode.metadata |= {"robot_type": robot} if (robot := facts.robot_in(demo.facts)) else {}
    episode.steps = _steps(demo, episode, source, options)
    return episode


def _steps(
    demo: Demo, episode: SourceEpisode, source: ImportSource, options: ImportOptions
) -> Iterator[SourceStep]:
    with h5py.File(demo.file, "r") as file:
        columns: dict[str, Any] = {}
        for spec in source.layout.arrays:
            try:
                if spec.key in demo.arrays:
                    dataset = file[demo.group][demo.arrays[spec.key][0]]
                    is_rows = spec.codec == "rows"
                    values = _rows(dataset, spec) if is_rows else _frames(dataset, spec, options.swap_colours)
                    columns[spec.key] = values
                    continue
            except UNREADABLE as error:
                source.problems.append(f"In {demo.name}, {spec.key} is marked absent: {error}")
            columns[spec.key] = itertools.repeat(spec.blank())
            episode.absent.append(spec.key)
        episode.warnings += warnings_of({}, episode.absent)
        episode.has_rewards = REWARD in columns and REWARD not in episode.absent
        if isinstance(dones := columns.get("dones"), np.ndarray) and dones[demo.n_steps - 1].all():
            episode.ending = "terminated"
        for row in itertools.islice(zip(*columns.values(), strict=False), demo.n_steps):
            yield SourceStep(dict(zip(columns, row, strict=True)))


def _rows(dataset: Any, spec: ArraySpec) -> Any:
    if not np.isfinite(rows := dataset[()].astype(spec.dtype)).all():
        raise ValueError("it holds NaN or infinity.")
    return rows


def _frames(dataset: Any, spec: ArraySpec, swap_colours: bool | None) -> Iterator[bytes]:
    """A compressed chunk may hold parts of many frames, so they are read together."""
    is_encoded, size = bool(encoded(dataset)), dataset.chunks[0] if dataset.chunks else 1
    size = min(size, max(_BLOCK_BYTES // (math.prod(spec.shape) * np.dtype(spec.dtype).itemsize), 1))
    # Unless the user has said, only a file for ALOHA's loader comes this far with encoded pictures.
    is_swapped = is_encoded if swap_colours is None else swap_colours
    for start in range(0, len(dataset), size):
        for row in dataset[start : start + size]:
            frame = picture_bytes(spec, row_bytes(row) if is_encoded else row.astype(spec.dtype))
            if is_swapped and spec.attrs.get("role") == "image" and spec.codec != SWAPPED_JPEG:
                pixels = decode_frame(frame, spec.codec, np.empty(spec.shape, spec.dtype))
                frame = encode_frame(pixels[..., ::-1], spec.codec, spec.jpeg_quality)
            yield frame
