"""The sources of a merge, each as a plan that changes no more than a value's unit or branch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from recorder.export.clips import Clip
from recorder.export.keys import Key, chosen_names
from recorder.export.make_plan import find_damaged
from recorder.export.options import ExportOptions
from recorder.export.plan import Plan, with_columns
from recorder.export.source import Source
from recorder.schema.action_space import ActionSpace
from recorder.schema.arrays import ACTION
from recorder.schema.cameras import CAMERA_NUMBER, numbered
from recorder.schema.flags import warnings_of
from recorder.schema.guess import what_was_guessed
from recorder.store import DatasetError
from recorder.store.check.damage import named
from recorder.store.format.locks import is_locked
from recorder.store.format.records import read_record
from recorder.work import Progress


@dataclass(frozen=True)
class MergeSource(Plan):
    """One source of a merge. An array or a column that only other sources have reads as zeros."""

    def lacks(self, clip: Clip) -> set[str]:
        """The keys that hold only zeros in this copy of an episode."""
        absent = set(clip.episode.absent)
        return {
            name
            for name, key in self.keys.items()
            if name not in self.source.names or absent & {name, key.declared.device}
        }

    def read(self, clip: Clip, name: str, start: int = 0, stop: int | None = None) -> NDArray[Any]:
        source, key, steps = self.source, self.key(name), clip.steps[start:stop]
        if key.name not in (source.buffer.quality if name.startswith("quality/") else source.names):
            return np.zeros((len(steps), *key.shape), key.dtype)
        values = np.ascontiguousarray(source.read(clip.episode, clip.span, name, steps), key.dtype)
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            raise DatasetError(
                f"{source.path}: {name} holds NaN or infinity in episode {clip.episode.id}. "
                "Leave that key out with --keys, or merge an export without that episode."
            )
        if self.may_turn(name):
            values = self.turned(clip, name, values, steps, source.declarations.action_space)
        if key.role == "action":
            return with_columns(values, source.declarations[name].columns, key.declared.columns)
        return self.widened(name, values)


def with_every_array(parts: Sequence[MergeSource], notes: list[str]) -> list[MergeSource]:
    """For --union. Each episode's record names what it lacks as absent."""
    every: dict[str, Key] = {}
    for part in parts:
        # Times cannot be made up, so a source that lacks them stays different, and is refused.
        every |= {
            n: key for n, key in part.keys.items() if n not in every and n != part.declarations.time_key
        }
    spaces = [part.declarations.action_space for part in parts if ACTION in part.keys]
    widened = {}
    if (space := ActionSpace.union(spaces)) and any(each != space for each in spaces):
        declared = every[ACTION].declared.with_parts(space)
        widened[ACTION] = {"shape": declared.shape, "declared": declared}
    return [_completed(part, every, widened, notes) for part in parts]


def _completed(
    part: MergeSource, every: dict[str, Key], widened: dict[str, Any], notes: list[str]
) -> MergeSource:
    keys = part.keys | {name: key for name, key in every.items() if name not in part.keys}
    for name, changes in widened.items():
        keys[name] = replace(keys[name], **changes, attrs=keys[name].attrs | changes["declared"].attrs())
    devices = {key.declared.device for key in part.keys.values()}
    lacked = [k for n, k in every.items() if n not in part.keys and k.role not in ("reward", "stage")]
    absent = sorted(
        {key.name if key.declared.device in {"", *devices} else key.declared.device for key in lacked}
    )
    if absent:
        notes.append(
            f"{part.source.path} has no {', '.join(absent)}: its episodes hold zeros there, flagged absent."
        )

    def flagged(clip: Clip) -> Clip:
        episode, warnings = clip.episode, [*clip.episode.warnings, *warnings_of({}, absent)]
        episode = msgspec.structs.replace(
            episode, absent=sorted({*episode.absent, *absent}), warnings=warnings
        )
        return replace(clip, episode=episode)

    return replace(part, keys=keys, clips=tuple(map(flagged, part.clips)))


def with_camera_numbers(parts: Sequence[MergeSource]) -> list[MergeSource]:
    """The result states each camera's number, so that exports go on using those of the first source."""
    claims = [claim for part in parts for claim in part.source.camera_numbers().items()]
    numbers = numbered(list(dict.fromkeys(name for name, _ in claims)), claims)

    def stated(key: Key) -> Key:
        return (
            replace(key, attrs=key.attrs | {CAMERA_NUMBER: numbers[key.name]}) if key.name in numbers else key
        )

    return [replace(part, keys={name: stated(key) for name, key in part.keys.items()}) for part in parts]


def open_part(source: Source, options: ExportOptions, progress: Progress | None = None) -> MergeSource:
    """Every finished, sound episode, whatever its label. The merge numbers the clips afterwards."""
    buffer, notes, left_out, clips = source.buffer, [], dict[str, str](), []
    if source.header is None and buffer.quality:
        raise DatasetError(
            f"{source.path} is a packed or remote dataset, whose raw logs would be lost. "
            "Unpack or download it, and merge the folder."
        )
    # A rig always records the stage and the reward, so without them none could go on in the result.
    given = options.keys and (*options.keys, *source.declarations.keys_of("stage", "reward"))
    names = chosen_names(source, given) if buffer.n_episodes else []
    prefix, keys = source.id_prefix, {name: Key.in_source(source, name) for name in names}
    ended = [index for index, episode in enumerate(buffer.episodes) if episode.status != "recording"]
    damage = find_damaged(source, ended, keys, progress) if keys else {}
    damage |= {
        e.id: "its record was never finished." for e in buffer.episodes[:-1] if e.status == "recording"
    }
    left_out |= dict.fromkeys(source.unreadable, "damaged")
    notes += [f"{source.path}: {line}" for line in named(damage | source.unreadable)]
    notes += [f"{source.path}: {note}" for array in buffer.values() for note in array.notes]
    for index, episode in enumerate(buffer.episodes):
        span = range(buffer.n_steps)[buffer.get_episode_slice(index)]
        if episode.id in damage:
            left_out[prefix + episode.id] = "damaged"
        elif source.header and index == buffer.n_episodes - 1 and _is_unfinished(source, episode.id, span):
            left_out[episode.id] = "still recording"
            notes.append(f"Left out {episode.id}, which is still being recorded in {source.path}.")
        elif not span:
            left_out[prefix + episode.id] = "empty"
            notes.append(f"Left out episode {episode.id} of {source.path}, which has no steps.")
        else:
            clips.append(Clip(prefix + episode.id, 0, 0, episode, span, range(len(span))))
    if extra := sorted(set(buffer.meta) - {"episode_ends", "episode_ids"}):
        notes.append(f"Left out meta/{', meta/'.join(extra)} of {source.path}.")
    notes += [f"{source.path}: {note}" for note in what_was_guessed(buffer.declarations)]
    notes += [f"{old} is now {new}." for new, old in source.names.items() if new != old]
    quality = {name: Key.in_source(source, f"quality/{name}") for name in buffer.quality}
    return MergeSource(
        source,
        options,
        tuple(clips),
        keys,
        quality,
        buffer.rate_hz or options.source_rate_hz,
        left_out,
        notes,
    )


def _is_unfinished(source: Source, episode_id: str, span: range) -> bool:
    recording = is_locked(source.paths.lock)  # first, as the recorder may finish and exit meanwhile
    record = read_record(source.paths, episode_id)
    if record.status == "recording" and not recording:
        raise DatasetError(
            f"The recorder stopped part-way through {episode_id}. Run `recorder repair` on {source.path}."
        )
    # It may have ended since the steps were counted.
    return record.status == "recording" or record.steps != len(span)
