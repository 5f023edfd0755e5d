"""Which episodes are worth a look, and why, for the console and the report alike. No I/O."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from recorder.curate.survey import ASSUMED_RATE_HZ, Facts, Survey
from recorder.schema.cameras import bump_warnings
from recorder.schema.flags import ABSENCE, ABSENT, TROUBLES, counted, warnings_of

_IDLE_S = 1.0
_ODD_RATIO = 2.5  # to the task's median length, either way
_FEWEST_TO_COMPARE = 5
_USUALLY = 0.8  # the share of episodes in which a column must move for its rest to be odd
_BY_FLAG = {trouble.flag: trouble for trouble in (*TROUBLES.values(), ABSENCE)}
_BROKEN = ("faulted", "interrupted")


@dataclass(frozen=True)
class Concern:
    """One reason to look at an episode. The more points an episode has, the earlier it is listed."""

    kind: str
    points: float
    text: str
    stream: str = ""  # with `step`, where to look
    step: int | None = None


def worth_a_look(survey: Survey, unfollowed: Mapping[str, str] | None = None) -> dict[int, list[Concern]]:
    """By episode index, worst first: broken episodes, then by points, then newest. Labels move none."""
    lengths = defaultdict(list)
    for facts in survey.facts:
        if facts.episode.status == "complete":
            lengths[facts.episode.task].append(len(facts.span))
    usual = {task: float(np.median(n)) for task, n in lengths.items() if len(n) >= _FEWEST_TO_COMPARE}
    lively = {
        key: np.mean(moves, axis=0) >= _USUALLY
        for key in survey.columns
        if len(moves := [~is_still(f.low[key], f.high[key]) for f in survey.facts if key in f.low])
        >= _FEWEST_TO_COMPARE
    }
    found, with_arrays = {}, {each.device for each in survey.declared.values()}
    for facts in survey.facts:
        findings = list(_faults(facts, with_arrays))
        if why := (unfollowed or {}).get(facts.episode.id):
            findings.append(Concern("cannot be followed", 140, why))
        if facts.episode.status != "recording":
            findings += _motion(facts, usual.get(facts.episode.task), survey.buffer.rate_hz)
            stuck = [
                _columns(survey, key, still)
                for key, moves in lively.items()
                if key in facts.low and (still := moves & is_still(facts.low[key], facts.high[key])).any()
            ]
            if stuck:
                findings.append(Concern("constant column", 30, f"Constant only here: {'; '.join(stuck)}"))
        if findings:
            found[facts.index] = sorted(findings, key=lambda finding: -finding.points)
    broken = {
        facts.index
        for facts in survey.facts
        if facts.episode.status in _BROKEN or facts.damage or facts.episode.damage
    }
    order = sorted(found, key=lambda i: (i not in broken, -sum(each.points for each in found[i]), -i))
    return {index: found[index] for index in order}


def constant_columns(survey: Survey) -> list[str]:
    """Those that never change in the whole dataset."""
    stills = {key: is_still(*survey.limits(key)) for key in survey.columns}
    return [_columns(survey, key, still) for key, still in stills.items() if still.any()]


def is_still(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """For each column, whether its range is no more than rounding."""
    return np.abs(high - low) <= 1e-9


def duration(steps: float, rate_hz: float | None) -> str:
    if not rate_hz:
        return f"{steps:,.0f} steps"
    seconds = steps / rate_hz
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def _columns(survey: Survey, key: str, chosen: np.ndarray) -> str:
    names = [name for name, keep in zip(survey.columns[key], chosen, strict=True) if keep]
    return key if chosen.all() else f"{key} [{', '.join(names)}]"


def _faults(facts: Facts, with_arrays: set[str]) -> Iterator[Concern]:
    episode, steps = facts.episode, len(facts.span)
    if damage := episode.damage or facts.damage:
        yield Concern("unreadable", 1000, f"{damage.rstrip('.')}. Run `recorder verify`.")
    if episode.status in _BROKEN and not episode.damage:
        yield Concern(
            "cut short", 150, episode.status.capitalize() + (f": {episode.reason}" if episode.reason else "")
        )
    if facts.not_finite:
        yield Concern("not finite", 500, f"NaN or infinity in {', '.join(facts.not_finite)}")
    if facts.jump:
        yield Concern(
            "jump", 120, f"The action jumps at step {facts.jump[0]} as no arm could: {facts.jump[1]}"
        )
    for (stream, bit), (count, first) in facts.flags.items():
        if (trouble := _BY_FLAG.get(bit)) and (bit != ABSENT or stream in with_arrays):
            text = f"{stream} {trouble.plural(f'{count} of {steps}')}, from step {first}"
            yield Concern(trouble.label, trouble.points * (0.1 + count / steps), text, stream, first)
    for trouble, who, count in counted(episode.counts):
        if (who, trouble.flag) not in facts.flags:
            points = trouble.points * (0.1 + min(count / steps, 1))
            yield Concern(trouble.label, points, f"{who} {trouble.said(count)}", who)
    if facts.backward_steps:
        yield Concern("timing", 100, f"Time does not advance on {facts.backward_steps} of {steps} steps")
    if facts.late_steps:
        yield Concern("timing", 10, f"A gap in time before {facts.late_steps} of {steps} steps")
    bumps = bump_warnings(episode.devices)
    yield from (Concern("camera moved", 110, text, camera, 0) for camera, text in bumps.items())
    # The recorder's verdict is made from these too.
    said = [*warnings_of(episode.counts, episode.absent), *bumps.values()]
    # Some stored verdicts have the plural after a count of one.
    said += [f"{who} {trouble.plural(1)}" for trouble, who, n in counted(episode.counts) if n == 1]
    yield from (Concern("warning", 5, warning) for warning in episode.warnings if warning not in said)


def _motion(facts: Facts, usual_steps: float | None, rate_hz: float | None) -> Iterator[Concern]:
    steps, active = len(facts.span), facts.active
    if usual_steps and not 1 / _ODD_RATIO <= steps / usual_steps <= _ODD_RATIO:
        text = f"{duration(steps, rate_hz)} long, where {duration(usual_steps, rate_hz)} is usual"
        yield Concern("odd length", 25, text)
    if active is not None and not active.stop:
        yield Concern("no motion", 80, "The action never moves")
    elif active is not None and active.start >= _IDLE_S * (rate_hz or ASSUMED_RATE_HZ):
        text = f"Idle for the first {duration(active.start, rate_hz)}"
        yield Concern("idle start", 5 + 40 * active.start / steps, text)
