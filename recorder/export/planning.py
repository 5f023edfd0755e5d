"""Turn a dataset and options into a plan. Everything that can be refused is refused here."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

import msgspec
import numpy as np

from recorder.export.actions import Conversion, converted_space, declared_as
from recorder.export.options import ExportError, ExportOptions
from recorder.export.plan import Clip, Key, Plan
from recorder.export.source import Source
from recorder.export.work import Progress, parallel_map, workers_needing
from recorder.media.images import image_size
from recorder.pose.forms import converted_attrs
from recorder.schema.actions import ROTATION
from recorder.schema.arrays import ACTION, PICTURES, Declarations
from recorder.schema.episodes import Episode
from recorder.schema.flags import CONTROL_POLICY, CONTROL_TELEOP, HELD
from recorder.schema.guess import becomes_rgb_whole, sample_of, what_was_guessed
from recorder.schema.idle import active_span
from recorder.schema.selection import is_usable, without_its_end
from recorder.store import named


def make_plan(
    path: str | os.PathLike[str], options: ExportOptions | None = None, progress: Progress | None = None
) -> Plan:
    """Writes nothing."""
    options = options or ExportOptions()
    source = Source(path, options)
    buffer = source.buffer
    if not buffer.n_episodes:
        raise ExportError(f"{source.path} has no episodes. Record some first.")
    rate_hz, stride = _rate(source, options)
    keys = _keys(source, options)
    _check_needs(source, options, rate_hz)
    episodes, devices = buffer.episodes, source.declarations.devices_behind(keys)
    if unknown := sorted(set(options.episodes or ()) - {episode.id for episode in episodes}):
        raise ExportError(
            f"{source.path} has no episode {', '.join(unknown)}. `recorder inspect` lists its ids."
        )
    clips: list[Clip] = []
    left_out = {episode.id: why for episode in episodes if (why := _why_not(episode, options, devices))}
    asked = [i for i, each in enumerate(episodes) if left_out.get(each.id, "damaged") == "damaged"]
    damage = find_damaged(source, asked, keys, progress)
    if damage and options.episodes:
        episode_id, why = next(iter(damage.items()))
        raise ExportError(f"Episode {episode_id} is damaged, so leave it out of --episodes: {why}")
    left_out |= dict.fromkeys(damage, "damaged")
    if progress and options.latency_s:
        progress.start("Aligning")
    for episode, end, length in zip(
        episodes, buffer.episode_ends.tolist(), buffer.episode_lengths.tolist(), strict=True
    ):
        if episode.id in left_out or length < 1:
            left_out.setdefault(episode.id, "empty")
            continue
        span, before = range(end - length, end), len(clips)
        whole = range(source.length(episode, span))
        runs = list(_corrections(source, episode, span, whole)) if options.corrections else [whole]
        for number, run in enumerate(runs, 1):
            steps = _active(source, episode, span, run, rate_hz or 0.0) if options.trim_idle else run
            if steps:
                clip = Clip(
                    id=f"{episode.id}.c{number}" if options.corrections else episode.id,
                    index=len(clips),
                    start=clips[-1].stop if clips else 0,
                    episode=episode if run.stop == whole.stop else without_its_end(episode),
                    span=span,
                    steps=steps[::stride],
                )
                clips.append(clip)
        if len(clips) == before:
            left_out[episode.id] = "idle throughout" if runs else "without corrections"
    if not clips:
        advice = next(iter(named(damage)), "Loosen the selection, or see --all.")
        raise ExportError(f"No episode is left to export: {_tally(left_out)}. {advice}")
    quality = {name: Key.of(name, array) for name, array in buffer.quality.items()}
    notes = [f"Left out: {_tally(left_out)}."] if left_out else []
    notes += [*named(damage), *(note for name in keys for note in source.array(name).notes)]
    plan = Plan(source, options, tuple(clips), keys, quality, rate_hz and rate_hz / stride, left_out, notes)
    if options.action:
        conversion = Conversion.of(source, options.action, [(clip.episode, clip.span) for clip in clips])
        plan = replace(plan, conversion=conversion)
        notes += [
            f"The actions of {arm} were derived with a {model.model}'s kinematics; the manifest says how."
            for arm, model in conversion.models.items()
        ]
    if options.action_shift:
        notes.append(
            f"Each action is that of {options.action_shift} steps later; an episode's last one is repeated."
        )
    notes += what_was_guessed(Declarations({source.names[name]: key.declared for name, key in keys.items()}))
    if options.latency_s:
        notes += _holds(plan)
    return plan


def find_damaged(
    source: Source, indexes: Sequence[int], keys: dict[str, Key], progress: Progress | None = None
) -> dict[str, str]:
    """By id, why each of these episodes cannot be exported."""
    names, ids = [*keys, *(f"quality/{name}" for name in source.buffer.quality)], source.buffer.episode_ids
    damage = {}
    if progress:
        progress.start("Checking the source", len(indexes))
    with workers_needing(Plan(source, ExportOptions(), (), keys, {}, None).worker_bytes):
        for index, why in zip(
            indexes, parallel_map(lambda at: source.damage(at, names), indexes), strict=True
        ):
            if why:
                damage[ids[index]] = why
            if progress:
                progress.advance()
    return damage


def _holds(plan: Plan) -> list[str]:
    """Said aloud, as most formats have nowhere to keep the flags."""
    held = np.sum([(plan.read(clip, "quality/flags") & HELD > 0).sum(axis=0) for clip in plan.clips], axis=0)
    return [
        f"After aligning again, {column} holds an earlier value on {count} of {plan.n_steps} steps."
        for column, count in zip(plan.quality["flags"].attrs["columns"], held, strict=True)
        if count
    ]


def _tally(left_out: dict[str, str]) -> str:
    reasons = list(left_out.values())
    return ", ".join(f"{reasons.count(why)} {why}" for why in dict.fromkeys(reasons))


def _rate(source: Source, options: ExportOptions) -> tuple[float | None, int]:
    """The source's rate, and how many of its steps make one of the output's."""
    stated_hz, given_hz = source.buffer.rate_hz, options.source_rate_hz
    if source.header and given_hz and not math.isclose(given_hz, source.header.rate_hz):
        raise ExportError(
            f"{source.path} was recorded at {source.header.rate_hz:g} Hz. Leave out --source-rate-hz."
        )
    rate_hz = given_hz or stated_hz
    if options.rate_hz is None:
        return rate_hz, 1
    if rate_hz is None:
        raise source.no_rate()
    stride = round(rate_hz / options.rate_hz)
    if stride < 1 or not math.isclose(rate_hz / stride, options.rate_hz, rel_tol=2e-3):
        choices = ", ".join(f"{rate_hz / n:.4g}" for n in range(1, 7))
        raise ExportError(
            f"--rate-hz {options.rate_hz:g} does not divide the dataset's {rate_hz:g} Hz, and steps must "
            f"fall on its frames. Choose from {choices} and so on."
        )
    return rate_hz, stride


def _check_needs(source: Source, options: ExportOptions, rate_hz: float | None) -> None:
    buffer = source.buffer
    if options.trim_idle and not source.declarations.key_of("action"):
        raise ExportError(f"--trim-idle judges by `action`, which {source.path} does not have.")
    if options.trim_idle and rate_hz is None:
        raise source.no_rate()
    if options.corrections and "control" not in buffer.quality:
        raise ExportError(f"--corrections needs quality/control, which {source.path} does not have.")
    attrs = source.array(ACTION).attrs if source.declarations.key_of("action") else {}
    if options.latency_s and (attrs.get("derived") or attrs.get("shift_steps")):
        raise ExportError(
            "The actions are no longer those of the raw log. Use --latency on the original dataset."
        )
    if options.latency_s and not (
        source.header and source.declarations.time_key and "flags" in buffer.quality
    ):
        raise ExportError("--latency needs raw logs and timestamps: give the folder that was recorded.")


def _why_not(episode: Episode, options: ExportOptions, devices: set[str]) -> str | None:
    if options.episodes is not None and episode.id not in options.episodes:
        return "not asked for"
    if episode.damage:
        return "damaged"
    if episode.status == "recording":
        if options.episodes is not None:
            raise ExportError(
                f"Episode {episode.id} is still being recorded. Stop it, or after a crash run "
                "`recorder repair`."
            )
        return "still recording"
    if options.task is not None and (episode.task or "") != options.task:
        return "of another task"
    if options.outcome is not None and (episode.outcome or "none") != options.outcome:
        return "with another outcome"
    if options.all or options.episodes or is_usable(episode, devices, keep_failures=bool(options.outcome)):
        return None
    if episode.status != "complete":
        return episode.status
    if episode.excluded:
        return "excluded"
    return "failed" if episode.outcome == "failure" and not options.outcome else "with an absent device"


def _corrections(source: Source, episode: Episode, span: range, whole: range) -> Iterator[range]:
    control = source.read(episode, span, "quality/control", whole)
    if (control == CONTROL_POLICY).any():
        teleop = (control == CONTROL_TELEOP).any(axis=1) & ~(control == CONTROL_POLICY).any(axis=1)
        edges = np.flatnonzero(np.diff(teleop, prepend=False, append=False)).tolist()
        yield from map(range, edges[::2], edges[1::2])


def _active(source: Source, episode: Episode, span: range, run: range, rate_hz: float) -> range:
    # The arm goes on moving after its target has been set, so what it does counts as well.
    spans = [
        active_span(source.read(episode, span, name, run), source.declarations[name].columns, rate_hz)
        for name in source.declarations.keys_of("action", "pose", "gripper", "state")
    ]
    moving = [each for each in spans if each.stop] or [slice(0, 0)]
    active = slice(min(each.start for each in moving), max(each.stop for each in moving))
    # The reward for success often comes after the last motion.
    if active.stop and (reward := source.declarations.key_of("reward")):
        rewards = source.read(episode, span, reward, run).reshape(len(run), -1)
        if (changes := np.flatnonzero((rewards[1:] != rewards[:-1]).any(axis=1))).size:
            active = slice(active.start, max(active.stop, int(changes[-1]) + 2))
    return run[active]


def _keys(source: Source, options: ExportOptions) -> dict[str, Key]:
    names = {**{key: name for name, key in source.names.items()}, **{name: name for name in source.names}}
    if unknown := [key for key in options.keys or () if key not in names]:
        raise ExportError(
            f"{source.path} has no key {', '.join(unknown)}. Its keys: {', '.join(source.buffer)}."
        )
    wanted = {source.declarations.time_key, *(names[key] for key in options.keys or names)}
    keys = {name: _key(source, name, options) for name in source.names if name in wanted}
    if (options.action or options.action_shift) and not any(key.role == "action" for key in keys.values()):
        raise ExportError(
            "--action and --action-shift change the actions, and none are exported. Leave them out."
        )
    if options.image_size and not any(key.role in PICTURES for key in keys.values()):
        raise ExportError("--image-size was given, and no exported key is an image. Leave it out.")
    if options.rotation and not any(key.rotations for key in keys.values()):
        raise ExportError("--rotation was given, and no exported key holds a rotation vector. Leave it out.")
    return keys


def _key(source: Source, name: str, options: ExportOptions) -> Key:
    array, declared = source.array(name), source.declarations[name]
    if array.dtype.kind not in "biuf":
        raise ExportError(f"{name} holds {array.dtype}, not numbers. Name the other keys with --keys.")
    if declared.role == "image" and declared.guessed and not becomes_rgb_whole(sample_of(array)):
        declared = msgspec.structs.replace(
            declared, role="numbers"
        )  # nothing is converted with loss on a guess
    key, size = Key.of(name, array, declared), options.image_size and options.image_size[::-1]
    if key.role == "action":
        key = _changed_action(source, key, options)
        declared = key.declared
    if key.role == "depth":
        return replace(key, shape=(*(size or key.shape[:2]), *key.shape[2:]))
    if key.role == "image":
        is_rgb = (key.shape[2], key.dtype) == (3, np.uint8)  # otherwise its attributes describe another form
        shape, attrs = (*(size or image_size(key.shape)), 3), key.attrs if is_rgb else {}
        return replace(key, shape=shape, dtype=np.dtype(np.uint8), attrs=attrs)
    if options.rotation is None or not (starts := declared.rotations):
        return key
    branch = None
    if (
        "columns" not in key.attrs
    ):  # its writer kept no branch, so every episode is brought to the first one's
        first = source.array(source.declarations.arms().get(declared.device, name))[0]
        branch = tuple(first[ROTATION].tolist())
    attrs = converted_attrs({**key.attrs, "columns": declared.columns}, starts, options.rotation)
    return replace(key, shape=(len(attrs["columns"]),), attrs=attrs, rotations=starts, branch=branch)


def _changed_action(source: Source, key: Key, options: ExportOptions) -> Key:
    """Its attributes say what was done, so that it is never taken for the action that was recorded."""
    if (
        options.action
        and (space := converted_space(source, options.action)) != source.declarations.action_space
    ):
        if key.attrs.get("shift_steps"):
            raise ExportError(
                "Shifted actions cannot be converted. Export from the dataset that was recorded."
            )
        declared = declared_as(space, key.declared)
        key = replace(
            key,
            shape=declared.shape,
            attrs=key.attrs | declared.attrs() | {"derived": True},
            declared=declared,
        )
    if options.action_shift:
        key = replace(
            key, attrs=key.attrs | {"shift_steps": key.attrs.get("shift_steps", 0) + options.action_shift}
        )
    return key
