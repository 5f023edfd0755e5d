"""Which of a source's episodes an export takes, and which of their steps."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from recorder.export.options import ExportError, ExportOptions
from recorder.export.plan import Clip
from recorder.export.source import Source
from recorder.schema.episodes import Episode
from recorder.schema.flags import CONTROL_POLICY, CONTROL_REPLAY, CONTROL_TELEOP
from recorder.schema.idle import active_span, pauses
from recorder.schema.selection import is_usable, without_its_end

HISTORY_S = 0.3  # more than the two steps at 10 Hz that most policies look back
ABSENT_DEVICE = "with an absent device"


def why_not(episode: Episode, options: ExportOptions, devices: set[str]) -> str | None:
    """As far as its record and its label tell."""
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
    if options.operator is not None and (episode.operator or "") != options.operator:
        return "by another operator"
    if options.outcome is not None and (episode.outcome or "none") != options.outcome:
        return "with another outcome"
    keep_failures = bool(options.outcome) or options.trains_on_corrections
    if options.all or options.episodes or is_usable(episode, devices, keep_failures=keep_failures):
        return None
    if episode.status != "complete":
        return episode.status
    if episode.excluded:
        return "excluded"
    return "failed" if episode.outcome == "failure" and not keep_failures else ABSENT_DEVICE


def driver_of(control: np.ndarray) -> str:
    """What drove an episode, from its `quality/control`."""
    machines = {"policy": CONTROL_POLICY, "replay": CONTROL_REPLAY}
    return next((name for name, value in machines.items() if (control == value).any()), "teleop")


@dataclass(frozen=True)
class Cutter:
    """Cuts an episode into clips. The plan numbers them afterwards."""

    source: Source
    options: ExportOptions
    rate_hz: float  # the source's; 0 if no option needs it
    stride: int

    def clips(self, episode: Episode, span: range) -> list[Clip] | str:
        """Or why there are none."""
        options, whole = (
            self.options,
            Clip(episode.id, 0, 0, episode, span, range(self.source.length(episode, span))),
        )
        whole = replace(whole, driven_by=self._driver(whole))
        if options.corrections and not options.driven_by == whole.driven_by == "teleop":
            if not (clips := list(self._corrections(whole))):
                return "without corrections"
        elif options.driven_by not in (None, whole.driven_by):
            return f"driven by {'teleop' if whole.driven_by == 'teleop' else f'a {whole.driven_by}'}"
        elif options.trains_on_corrections and (
            why := why_not(episode, replace(options, driven_by=None), set())
        ):
            return why  # a failed trial has corrections worth keeping, and a failed demonstration has not
        else:
            clips = [whole]
        return [self._thinned(clip) for clip in map(self._trimmed, clips) if clip.steps] or "idle throughout"

    def _read(self, clip: Clip, name: str, steps: range | None = None) -> np.ndarray:
        return self.source.read(clip.episode, clip.span, name, clip.steps if steps is None else steps)

    def _driver(self, whole: Clip) -> str | None:
        if "control" not in self.source.buffer.quality:
            return None
        return driver_of(self._read(whole, "quality/control"))

    def _corrections(self, whole: Clip) -> Iterator[Clip]:
        if whole.driven_by != "policy":
            return
        options, control, episode = self.options, self._read(whole, "quality/control"), whole.episode
        history_s = (
            HISTORY_S * options.trains_on_corrections if options.history_s is None else options.history_s
        )
        teleop = (control == CONTROL_TELEOP).any(axis=1) & ~(control == CONTROL_POLICY).any(axis=1)
        edges = np.flatnonzero(np.diff(teleop, prepend=False, append=False)).tolist()
        for number, (before, start, stop) in enumerate(
            zip([0, *edges[1::2]], edges[::2], edges[1::2], strict=False), 1
        ):
            # In whole strides, so that the step of the takeover itself is kept at any rate.
            history = min(
                math.ceil(round(history_s * self.rate_hz / self.stride, 6)), (start - before) // self.stride
            )
            # The trial's failure is the policy's, and a trainer would leave out a correction that bore it.
            disowned = options.trains_on_corrections and episode.outcome == "failure"
            yield replace(
                whole,
                id=f"{episode.id}.c{number}",
                episode=without_its_end(episode) if disowned or stop < whole.steps.stop else episode,
                steps=range(start - history * self.stride, stop),
                driven_by="correction",
                history=history,
            )

    def _trimmed(self, clip: Clip) -> Clip:
        trims_tail = self.options.trains_on_corrections and clip.driven_by == "correction"
        if not (self.options.trim_idle or trims_tail):
            return clip
        active = self._active(clip, clip.steps[clip.history * self.stride :])
        keeps_start = clip.history or not self.options.trim_idle
        return replace(clip, steps=range(clip.steps.start, active.stop) if keeps_start and active else active)

    def _active(self, clip: Clip, run: range) -> range:
        # The arm goes on moving after its target has been set, so what it does counts as well.
        declared = self.source.declarations
        spans = [
            active_span(self._read(clip, name, run), declared[name].columns, self.rate_hz)
            for name in declared.keys_of("action", "pose", "gripper", "state")
        ]
        moving = [each for each in spans if each.stop] or [slice(0, 0)]
        active = slice(min(each.start for each in moving), max(each.stop for each in moving))
        # The reward for success often comes after the last motion.
        if active.stop and (reward := declared.key_of("reward")):
            rewards = self._read(clip, reward, run).reshape(len(run), -1)
            if (changes := np.flatnonzero((rewards[1:] != rewards[:-1]).any(axis=1))).size:
                active = slice(active.start, max(active.stop, int(changes[-1]) + 2))
        return run[active]

    def _thinned(self, clip: Clip) -> Clip:
        """At the output's rate, and with only the two ends of each long pause."""
        if self.options.max_pause_s is None:
            return replace(clip, steps=clip.steps[:: self.stride])
        declared, run = self.source.declarations, clip.steps[clip.history * self.stride :]
        names = declared.keys_of("action", "pose", "gripper", "state", "reward", "stage")
        values = np.hstack([self._read(clip, name, run).reshape(len(run), -1) for name in names])
        columns = [column for name in names for column in declared[name].column_names]
        most = max(round(self.options.max_pause_s * self.rate_hz), 2 * self.stride)
        dropped = [
            run[each.start + most // 2 : each.stop - (most + 1) // 2]
            for each in pauses(values.astype(float), columns, most)
        ]
        return replace(clip, steps=clip.steps[:: self.stride], pauses=tuple(dropped))
