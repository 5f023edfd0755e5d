"""Turn a dataset and options into a plan. Everything that can be refused is refused here."""

import math
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from recorder.archive.read.catalog import each_layout
from recorder.export.actions import Conversion
from recorder.export.clips import Clip, ClipCutter
from recorder.export.geometry import with_bases, with_geometry
from recorder.export.joining import join
from recorder.export.keys import Key, keys_of
from recorder.export.matching.readings import match_sources
from recorder.export.options import ExportOptions
from recorder.export.plan import Plan
from recorder.export.setups import check_setups
from recorder.export.source import LatestBuffer, Source, SourceAmongMany, share_labels
from recorder.export.units import in_one_unit
from recorder.schema.arrays import ACTION, PICTURES, Declarations
from recorder.schema.episodes.pairing import SHIFT
from recorder.schema.episodes.selection import ABSENT_DEVICE, BLACK_CAMERA, black_cameras, why_not
from recorder.schema.errors import ExportError
from recorder.schema.flags import HELD
from recorder.schema.guess import what_was_guessed
from recorder.store.check.damage import named, runs_to_check
from recorder.store.read.provenance import completed_episodes
from recorder.work import Progress, by_episode, workers_needing

Location = str | os.PathLike[str]


def make_plan(
    path: Location | Sequence[Location],
    options: ExportOptions | None = None,
    progress: Progress | None = None,
) -> Plan:
    """Of one source or several. Writes nothing."""
    options, paths = options or ExportOptions(), [path] if isinstance(path, str | os.PathLike) else path
    paths, latest = [layout for each in paths for layout in each_layout(each)], LatestBuffer()
    sources = [
        SourceAmongMany(os.fspath(each), latest, options) if len(paths) > 1 else Source(each, options)
        for each in paths
    ]
    return plan_of_sources(sources, options, progress)


def plan_of_sources(
    sources: Sequence[Source], options: ExportOptions, progress: Progress | None = None
) -> Plan:
    _check_names(sources, options)
    disputes = share_labels(sources)
    plans, earlier, matched = [], set[str](), match_sources(sources, options)
    for source in (source for source in sources if source.buffer.n_episodes):
        prefix = source.id_prefix if len(sources) > 1 else ""
        plans.append(with_geometry(_plan_of(source, options, prefix, earlier, progress)))
        earlier |= {prefix + episode_id for episode_id in source.buffer.episode_ids}
    plans = in_one_unit(plans)
    plan = join(plans) if len(plans) > 1 else plans[0]
    for source in (source for source in sources if not source.buffer.n_episodes):
        plan.left_out.update(dict.fromkeys(source.unreadable, "damaged"))
        plan.notes.extend(named(source.unreadable))
    if not plan.clips:
        advice = (
            plan.notes[0] if "damaged" in plan.left_out.values() else "Loosen the selection, or see --all."
        )
        raise ExportError(
            " ".join(
                [f"No episode is left to export: {_tally(plan.left_out)}.", advice, *_ways_to_more(plans)]
            )
        )
    if not options.mixed_setups:
        check_setups(plan.parts)
    plan.notes[:0] = [f"Left out: {_tally(plan.left_out)}.", *_ways_to_more(plans)] if plan.left_out else []
    plan.notes.extend([*matched, *disputes, *_notes(plan)])
    return plan


def _check_names(sources: Sequence[Source], options: ExportOptions) -> None:
    """An id or a key to rename must be in some source."""
    where, has = " and ".join(source.path for source in sources), "has" if len(sources) == 1 else "have"
    if not any(source.buffer.n_episodes for source in sources):
        damage = [line for source in sources for line in named(source.unreadable)]
        raise ExportError("\n".join(damage) or f"{where} {has} no episodes. Record some first.")
    ids = {
        episode_id for source in sources for episode_id in (*source.buffer.episode_ids, *source.unreadable)
    }
    if unknown := sorted(set(options.episodes or ()) - ids):
        raise ExportError(f"{where} {has} no episode {', '.join(unknown)}. `recorder inspect` lists its ids.")
    keys = dict.fromkeys(key for source in sources for key in source.buffer)
    if unknown := sorted(options.rename.keys() - keys.keys() - {key.replace("/", "_") for key in keys}):
        raise ExportError(
            f"{where} {has} no key {', '.join(unknown)} to rename. The keys: {', '.join(keys)}."
        )


def _plan_of(
    source: Source, options: ExportOptions, prefix: str, earlier: set[str], progress: Progress | None
) -> Plan:
    """It may have no clips. An episode that an earlier source has is that source's to take or leave."""
    buffer, (rate_hz, stride), keys = source.buffer, _rate(source, options), keys_of(source, options)
    _check_needs(source, options, rate_hz)
    episodes = {
        at: each for at, each in enumerate(completed_episodes(buffer)) if prefix + each.id not in earlier
    }
    stored, arms = episodes, source.declarations.arms()
    episodes = {at: with_bases(each, options.bases, arms) for at, each in stored.items()}
    devices = source.declarations.devices_behind(keys)
    left_out = {each.id: why for each in episodes.values() if (why := why_not(each, options, devices))}
    asked = [at for at, each in episodes.items() if left_out.get(each.id, "damaged") == "damaged"]
    damage = find_damaged(source, asked, _read_for(source, options, keys), progress)
    damage |= {i: why for i, why in source.unreadable.items() if i in (options.episodes or [i])}
    if damage and options.episodes:
        episode_id, why = next(iter(damage.items()))
        raise ExportError(f"Episode {episode_id} is damaged, so leave it out of --episodes: {why}")
    left_out |= dict.fromkeys(damage, "damaged")
    if progress and options.latency_s:
        progress.start("Aligning")
    cutter, clips = ClipCutter(source, options, rate_hz or 0.0, stride), list[Clip]()
    for at, episode in episodes.items():
        span = range(buffer.n_steps)[buffer.get_episode_slice(at)]
        found = left_out.get(episode.id) or (cutter.clips(episode, span) if span else "empty")
        if isinstance(found, str):
            left_out[episode.id] = found
            continue
        for clip in found:
            clips.append(
                replace(clip, id=prefix + clip.id, index=len(clips), start=clips[-1].stop if clips else 0)
            )
    notes = [*named(damage), *(note for name in keys for note in source.array(name).notes)]
    if twice := buffer.n_episodes - len(episodes):
        notes.append(f"{source.path}: {twice} of its episodes are in an earlier source too, and count once.")
    if options.bases and (own := sum(episodes[at] is stored[at] for at in stored)):
        notes.append(f"{source.path}: --bases does not apply to {own} of its episodes, which have their own.")
    conversion = None
    if options.action and clips:
        conversion = Conversion.of(source, options.action, [(clip.episode, clip.span) for clip in clips])
        notes += [
            f"The actions of {arm} were derived with a {model.model}'s kinematics; the manifest says how."
            for arm, model in conversion.models.items()
        ]
    notes += what_was_guessed(Declarations({source.names[name]: key.declared for name, key in keys.items()}))
    quality = {name: Key.in_source(source, f"quality/{name}") for name in buffer.quality}
    left_out = {prefix + episode_id: why for episode_id, why in left_out.items()}
    rate_hz = rate_hz and rate_hz / stride
    return Plan(source, options, tuple(clips), keys, quality, rate_hz, left_out, notes, conversion=conversion)


def _read_for(source: Source, options: ExportOptions, keys: dict[str, Key]) -> dict[str, Key]:
    """Clouds are made from pictures that need not be exported themselves."""
    pictures = source.declarations.keys_of(*PICTURES) if options.points else ()
    return {name: Key.in_source(source, name) for name in pictures} | keys


def _ways_to_more(plans: Sequence[Plan]) -> Iterator[str]:
    """How to get the rollouts, and the episodes from before a device was added or while it was covered."""
    if any({"driven by a policy", "driven by a replay"} & set(plan.left_out.values()) for plan in plans):
        yield "For what a policy or a replay drove too, give --driven-by any."
    for plan in plans:
        declared, lacking = plan.source.declarations, (ABSENT_DEVICE, BLACK_CAMERA)
        if not any(why in lacking for why in plan.left_out.values()):
            continue
        episodes = [e for e in completed_episodes(plan.source.buffer) if plan.left_out.get(e.id) in lacking]
        absent = {name for episode in episodes for name in (*episode.absent, *black_cameras(episode))}
        rest = [name for name in plan.keys if not absent & declared.devices_behind([name])]
        if absent and ACTION in rest:
            yield f"For those without {', '.join(sorted(absent))} too, give --keys {','.join(rest)}"


def _notes(plan: Plan) -> Iterator[str]:
    options, kinds = plan.options, Counter(clip.driven_by for clip in plan.clips)
    if kinds["teleop"] and (machines := [f"{kinds[k]} by a {k}" for k in ("policy", "replay") if kinds[k]]):
        mix = f"{kinds['teleop']} driven by teleop, {' and '.join(machines)}"
        yield f"This mixes demonstrations with rollouts: {mix}."
    if options.corrections:
        yield f"Demonstrations: {kinds['teleop']}. Corrections: {kinds['correction']}."
    if history := sum(clip.history for clip in plan.clips):
        yield f"In the corrections, {history} steps of history hold actions that no person commanded."
    if options.max_pause_s:
        dropped = sum(len(clip.steps) - len(clip) for clip in plan.clips)
        yield f"{dropped} steps of pauses were dropped. The recorded times still show each gap."
    if options.action_shift:
        yield f"Each action is that of {options.action_shift} steps later; an episode's last one is repeated."
    yield from _holds(plan) if options.latency_s else ()


def find_damaged(
    source: Source, indexes: Sequence[int], keys: dict[str, Key], progress: Progress | None = None
) -> dict[str, str]:
    """By id, why each of these episodes cannot be exported."""
    names, ids = [*keys, *(f"quality/{name}" for name in source.buffer.quality)], source.buffer.episode_ids
    damage, n_steps = dict[str, str](), int(source.buffer.episode_lengths[list(indexes)].sum())
    if progress:
        progress.start("Checking the source", len(indexes))
    reading = Plan(source, ExportOptions(), (), keys, {}, None)
    with workers_needing(reading.worker_bytes):
        runs = runs_to_check(indexes, source.buffer.episode_lengths.tolist(), is_light=reading.is_light)
        found = by_episode(lambda run: source.damage(run, names), runs, n_steps, is_light=reading.is_light)
        for run, whys in zip(runs, found, strict=True):
            damage |= {ids[index]: why for index, why in zip(run, whys, strict=True) if why}
            if progress:
                progress.advance(len(run))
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
    stated_hz, given_hz = source.buffer.rate_hz, source.asked_rate_hz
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
    for option, given in (("--trim-idle", options.trim_idle), ("--max-pause-s", options.max_pause_s)):
        if given and not source.declarations.key_of("action"):
            raise ExportError(f"{option} judges by `action`, which {source.path} does not have.")
        if given and rate_hz is None:
            raise source.no_rate()
    for option, given in (
        ("--corrections", options.corrections),
        ("--driven-by", options.driven_by == "policy"),
    ):
        if given and "control" not in buffer.quality:
            raise ExportError(f"{option} needs quality/control, which {source.path} does not have.")
    attrs = source.array(ACTION).attrs if source.declarations.key_of("action") else {}
    if options.latency_s and (attrs.get("derived") or attrs.get(SHIFT)):
        raise ExportError(
            "The actions are no longer those of the raw log. Use --latency on the original dataset."
        )
    if options.latency_s and not (
        source.header and source.declarations.time_key and "flags" in buffer.quality
    ):
        raise ExportError("--latency needs raw logs and timestamps: give the folder that was recorded.")
