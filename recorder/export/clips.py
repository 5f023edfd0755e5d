"""Which of a source's episodes an export takes, and which of their steps."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.export.options import ExportOptions
from recorder.export.source import Source
from recorder.schema.episodes import Episode
from recorder.schema.episodes.idle import active_span, pauses, rests_of
from recorder.schema.episodes.selection import driver_of, without_its_end
from recorder.schema.flags import CLAMPED, CONTROL_NONE, CONTROL_POLICY, CONTROL_TELEOP


@dataclass(frozen=True)
class Clip:
    """One output episode: some steps of a source episode. `len(clip)` is their number, never zero."""

    id: str  # the source's id, with a suffix for a correction
    index: int  # among the plan's clips
    start: int  # its first step in the output
    episode: Episode  # the source's record and label; with no outcome, and truncated, if its end is not kept
    span: range  # the whole source episode, in the source's steps
    steps: range  # the steps kept, counted from the start of the episode (as aligned again, with --latency)

    pauses: tuple[range, ...] = ()  # the steps among those that are dropped
    driven_by: str | None = None  # "teleop", "policy", "replay" or "correction", where that is recorded
    history: int = 0  # how many of a correction's steps come before the takeover

    @cached_property
    def kept(self) -> NDArray[np.int64]:
        kept = np.arange(self.steps.start, self.steps.stop, self.steps.step)
        for pause in self.pauses:
            kept = kept[(kept < pause.start) | (kept >= pause.stop)]
        return kept

    @property
    def texts(self) -> dict[str, Any]:
        """What every export says of it in words."""
        return {
            "task": self.episode.task or "",
            "operator": self.episode.operator or "",
            "stages": self.episode.stages,
        }

    @cached_property
    def is_whole(self) -> bool:
        return self.steps == range(len(self.span)) and not self.pauses

    def runs(self, start: int, stop: int | None) -> list[range]:
        """The source's steps for the clip's `start:stop`, between one pause and the next."""
        if not self.pauses:
            return [run] if (run := self.steps[start:stop]) else []
        kept, stride = self.kept[start:stop], self.steps.step
        parts = np.split(kept, np.flatnonzero(np.diff(kept) != stride) + 1)
        return [range(part[0], part[-1] + 1, stride) for part in parts if len(part)]

    def __len__(self) -> int:
        return len(self.kept if self.pauses else self.steps)

    @property
    def stop(self) -> int:
        return self.start + len(self)


@dataclass(frozen=True)
class ClipCutter:
    """Cuts an episode into clips. The plan numbers them afterwards."""

    source: Source
    options: ExportOptions
    rate_hz: float  # the source's; 0 if no option needs it
    stride: int

    def clips(self, episode: Episode, span: range) -> list[Clip] | str:
        """Or why there are none."""
        whole = Clip(episode.id, 0, 0, episode, span, range(self.source.length(episode, span)))
        if "control" in self.source.buffer.quality:
            whole = replace(whole, driven_by=driver_of(episode))
        is_cut_up = self.options.corrections and whole.driven_by == "policy"
        if not (clips := list(self._corrections(whole)) if is_cut_up else [whole]):
            return "without corrections"
        return [self._thinned(clip) for clip in map(self._trimmed, clips) if clip.steps] or "idle throughout"

    def _read(self, clip: Clip, name: str, steps: range | None = None) -> np.ndarray:
        return self.source.read(clip.episode, clip.span, name, clip.steps if steps is None else steps)

    def _commanded(self, whole: Clip) -> np.ndarray:
        """The steps on which a person, and no policy, chose the targets."""
        control = self._read(whole, "quality/control")
        by_policy = (control == CONTROL_POLICY).any(axis=1)
        by_person = (control == CONTROL_TELEOP).any(axis=1) & ~by_policy
        counts = whole.episode.counts
        if "unled_steps" in counts:
            # One arm can still be on its way to its leader, which is a clamp, while the other follows.
            flags, columns = self._read(whole, "quality/flags"), self.source.array("quality/flags").attrs
            for at, arm in enumerate(self.source.array("quality/control").attrs["columns"]):
                clamped = flags[:, columns["columns"].index(arm)] & CLAMPED > 0
                by_person &= ~(clamped & (control[:, at] == CONTROL_NONE))
        elif counts.get("clamps", {}).get("leader_gap"):
            # Earlier releases called the way to the leader teleop. It is the clamped steps after a takeover.
            clamped = (self._read(whole, "quality/flags") & CLAMPED).any(axis=1)
            for step in range(1, len(control)):
                by_person[step] &= by_person[step - 1] or not clamped[step]
        return np.asarray(by_person)

    def _corrections(self, whole: Clip) -> Iterator[Clip]:
        episode, teleop, history_s = whole.episode, self._commanded(whole), self.options.history_s or 0.0
        edges = np.flatnonzero(np.diff(teleop, prepend=False, append=False)).tolist()
        for number, (before, start, stop) in enumerate(
            zip([0, *edges[1::2]], edges[::2], edges[1::2], strict=False), 1
        ):
            # In whole strides, so that the step of the takeover itself is kept at any rate.
            history = min(
                math.ceil(round(history_s * self.rate_hz / self.stride, 6)), (start - before) // self.stride
            )
            # The trial's failure is the policy's, and a trainer would leave out a correction that bore it.
            disowned = episode.outcome == "failure"
            yield replace(
                whole,
                id=f"{episode.id}.c{number}",
                episode=without_its_end(episode) if disowned or stop < whole.steps.stop else episode,
                steps=range(start - history * self.stride, stop),
                driven_by="correction",
                history=history,
            )

    def _trimmed(self, clip: Clip) -> Clip:
        trims_tail = clip.driven_by == "correction"
        if not (self.options.trim_idle or trims_tail):
            return clip
        active = self._active(clip, clip.steps[clip.history * self.stride :])
        keeps_start = clip.history or not self.options.trim_idle
        return replace(clip, steps=range(clip.steps.start, active.stop) if keeps_start and active else active)

    def _moving(self) -> list[str]:
        """The keys that show motion. A measured velocity is too noisy to, and stops with its target."""
        declared, actuators = self.source.declarations, self.source.declarations.stored_space.actuators
        hands = [name for name in declared.keys_of("joints") if declared[name].device in actuators]
        return [*declared.keys_of("action", "pose", "gripper", "state"), *hands]

    def _active(self, clip: Clip, run: range) -> range:
        # The arm goes on moving after its target has been set, so what it does counts as well.
        declared = self.source.declarations
        spans = [
            active_span(self._read(clip, name, run), rests_of(declared[name]), self.rate_hz)
            for name in self._moving()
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
        names = [*self._moving(), *declared.keys_of("reward", "stage")]
        values = np.hstack([self._read(clip, name, run).reshape(len(run), -1) for name in names])
        rests = [rest for name in names for rest in rests_of(declared[name])]
        most = max(round(self.options.max_pause_s * self.rate_hz), 2 * self.stride)
        dropped = [
            run[each.start + most // 2 : each.stop - (most + 1) // 2]
            for each in pauses(values.astype(float), rests, most)
        ]
        return replace(clip, steps=clip.steps[:: self.stride], pauses=tuple(dropped))
