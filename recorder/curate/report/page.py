"""The figures of a report, and the page that `page.html` makes of them. Jinja escapes every value."""

import base64
import itertools
import math
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jinja2
import numpy as np

from recorder import __version__
from recorder.curate.ranking import Concern, constant_columns, duration, is_still
from recorder.curate.report import charts
from recorder.curate.report.links import link_name, review_link
from recorder.curate.survey import OFFSET_BIN_MS, Survey, overview_names
from recorder.curate.trials import METHOD, compare, discarded_trials, trials_in
from recorder.schema import flags
from recorder.schema.episodes import Episode
from recorder.schema.episodes.selection import is_usable
from recorder.store.read.provenance import completed_episodes

Pictures = Mapping[int, Sequence[tuple[str, bytes]]]  # by episode index: captions and JPEGs
_MAX_TEXT, _MAX_ROWS = 400, 5000
_BINS = 60
_TIMING_FLAGS = (flags.HELD, flags.REPEATED, flags.CLOCK_FALLBACK, flags.DARK, flags.ABSENT)


def render(
    survey: Survey,
    found: Mapping[int, Sequence[Concern]],
    strips: Pictures,
    gallery: Pictures,
    console: str | None,
) -> str:
    buffer, episodes = survey.buffer, [facts.episode for facts in survey.facts]
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True
    )
    linked = link_name(buffer.path or "")
    pages.filters |= {
        "link": lambda episode: review_link(console or "", linked, episode.id),
        "text": lambda value: text if len(text := str(value)) <= _MAX_TEXT else f"{text[:_MAX_TEXT]}…",
        "count": "{:,}".format,
        "number": charts.number,
        "bars": charts.bars,
        "state": _state,
        "duration": lambda steps: duration(steps, buffer.rate_hz),
        "base64": lambda jpeg: base64.b64encode(jpeg).decode(),
    }
    devices = survey.declared.devices_behind(buffer)
    trials = list(trials_in(buffer))
    discarded = discarded_trials(buffer.path) if buffer.path and os.path.isdir(buffer.path) else []
    rollouts = {episode.id for episode in trials}
    shown = [episode for episode in episodes if episode.id not in rollouts]
    listed = sorted(survey.facts, key=lambda facts: facts.index not in found)[:_MAX_ROWS]
    return pages.get_template("page.html").render(
        survey=survey,
        console=console,
        found=found,
        strips=strips,
        gallery={index: pictures for index, pictures in gallery.items() if pictures},
        version=__version__,
        name=str(buffer.path).removesuffix("/replay_buffer.zarr").rstrip("/").rpartition("/")[2],
        usable=sum(is_usable(episode, devices) for episode in completed_episodes(buffer)),
        lengths=_lengths(buffer.episode_lengths) if episodes else None,
        states=Counter(map(_state, shown)).most_common(),
        tasks=Counter(episode.task or "" for episode in shown).most_common(),
        outcomes=Counter((episode.task or "", _state(episode)) for episode in shown),
        trials=len(trials),
        comparisons=compare(trials, discarded),
        method=METHOD,
        kinds=Counter(
            kind for each in found.values() for kind in dict.fromkeys(c.kind for c in each)
        ).most_common(),
        timing=_timing(survey),
        spreads={key: list(_spreads(survey, key)) for key in survey.samples},
        maps=list(_maps(survey)),
        constants=constant_columns(survey) if episodes else [],
        listed=sorted(listed, key=lambda facts: facts.index),
    )


def _state(episode: Episode) -> str:
    """Each episode counts once. The Review page's heading counts in the same way."""
    if episode.excluded:
        return "excluded"
    return (episode.outcome or "unlabelled") if episode.status == "complete" else episode.status


def _lengths(lengths: Any) -> dict[str, Any]:
    low, high = int(lengths.min()), int(lengths.max())
    counts = np.pad(np.bincount((lengths - low) // math.ceil((high - low + 1) / 40)), 10 * (low == high))
    return {"low": low, "high": high, "median": float(np.median(lengths)), "counts": counts}


def _timing(survey: Survey) -> dict[str, Any]:
    totals, rows = survey.flag_totals(), []
    widest = max(1, int(np.flatnonzero(survey.offsets.any(axis=0)).max(initial=0)) // _BINS + 1)
    for stream, counts, worst_ms in zip(survey.streams, survey.offsets, survey.worst_offset_ms, strict=True):
        edges = np.searchsorted(counts.cumsum(), [0.5 * counts.sum(), 0.99 * counts.sum()]) + 1
        ms = np.where(edges < len(counts), np.minimum(edges * OFFSET_BIN_MS, worst_ms), worst_ms)
        shape = np.bincount(np.arange(len(counts)) // widest, counts)[:_BINS]
        rows.append((stream, shape, (*ms, worst_ms), [totals[stream, bit] for bit in _TIMING_FLAGS]))
    return {"rows": rows, "range_ms": f"{_BINS * widest * OFFSET_BIN_MS:g}"}


def _limits(survey: Survey, key: str) -> tuple[Any, Any]:
    """Over every step where the survey has that, and otherwise over the samples."""
    values = survey.samples[key]
    if survey.columns.get(key) == overview_names(survey.declared[key]):
        return survey.limits(key)
    return values.min(axis=0, initial=np.inf), values.max(axis=0, initial=-np.inf)


def _spreads(survey: Survey, key: str) -> Iterator[tuple[Any, ...]]:
    """For each column: its name, its units, its least, median and greatest value, and a histogram."""
    declared, values, (low, high) = survey.declared[key], survey.samples[key], _limits(survey, key)
    for at, name in enumerate(overview_names(declared) if len(values) else ()):
        counts = np.bincount(charts.bin_of(values[:, at], low[at], high[at], _BINS), minlength=_BINS)
        yield name, declared.column_units[at], (low[at], np.median(values[:, at]), high[at]), counts


def _maps(survey: Survey) -> Iterator[tuple[Any, ...]]:
    """Where the action has been: three views of each part's first columns, or of the action's."""
    if survey.action not in survey.columns or not len(values := survey.samples.get(survey.action, ())):
        return
    names, (low, high), cells = survey.columns[survey.action], survey.limits(survey.action), charts.CELLS
    for span in [span for _, span in survey.declared.stored_space] or [slice(None)]:
        for pair in itertools.combinations(range(len(names))[span][:3], 2):
            if not is_still(low, high)[list(pair)].any():
                x, y = (charts.bin_of(np.asarray(values)[:, at], low[at], high[at], cells) for at in pair)
                counts = np.bincount(x * cells + y, minlength=cells**2).reshape(cells, cells)
                axes = (f"{names[at]}: {charts.number(low[at])} to {charts.number(high[at])}" for at in pair)
                yield *axes, charts.heat_map(counts), f"{np.count_nonzero(counts) / counts.size:.0%}"
