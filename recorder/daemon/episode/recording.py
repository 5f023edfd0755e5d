"""The episode being recorded: its states, its rows, and the troubles that it counts. No I/O."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

import numpy as np

from recorder.align.aligner import Aligner
from recorder.align.steps import AlignedStep
from recorder.align.trigger import gap_s, out_of_step
from recorder.bus.messages import Command, Event, Message
from recorder.daemon.episode.rewards import RewardWait
from recorder.schema.arrays import ACTION, STAGE, TIME
from recorder.schema.episodes.handheld import STARTS
from recorder.schema.episodes.idle import has_moved, rests_of_parts
from recorder.schema.flags import ABSENT, COUNTED_FLAGS, HELD, TROUBLES, warnings_of
from recorder.schema.prompts import WITHHELD
from recorder.store.format.layout import Layout

StepRow = tuple[dict[str, Any], dict[str, Any]]  # data, quality
Counts = dict[str, dict[str, int]]


class State(Enum):
    """An episode only ever moves down this list. docs/architecture.md has the diagram."""

    RECORDING = "it takes steps"
    STOPPING = "its end is set, and it waits for the steps before that"
    SAVING = "it has all its steps, and the writer thread is making it durable"


@dataclass(frozen=True)
class Ending:
    """How an episode ended, in the words of its record."""

    status: str
    reason: str
    outcome: str | None = None
    terminated: bool = False
    cause: str = ""


@dataclass
class Recording:
    """One episode from its start until it is durable. It turns messages into rows for the writer thread."""

    id: str
    aligner: Aligner
    layout: Layout
    blanks: Mapping[str, Any]  # the values of arrays that a step lacks
    start_ns: int
    start_unix_s: float
    rewards: RewardWait | None
    losses_before: Counts  # the devices' running totals at the start
    masters: Mapping[str, str]  # by follower on the trigger cable
    led: Collection[str] = ()  # the arms that have a leader

    def __post_init__(self) -> None:
        self.state, self.ending = State.RECORDING, Ending("recording", "")
        self.steps = self._first_ns = self._last_ns = 0
        self.fell_behind = False  # whether the operator has been told that its writer did
        self._told_untracked = False
        self.marks_ns: list[int] = []
        self.cautions: dict[tuple[str, str], str] = {}  # each that stood during it, as it was first worded
        self.withheld: Sequence[str] = ()  # what could tell a blind trial's operator which policy ran
        self.unwritten: list[StepRow] = []
        self.unlogged: list[Message] = []
        self._control_steps, self._takeovers = Counter[str](), Counter[str]()
        self._lags_ns: dict[str, list[int]] = {follower: [] for follower in self.masters}
        arrays = self.layout.arrays
        self._columns = {a.key: a.attrs["columns"] for a in arrays if a.group == "quality"}
        spaces = (stream.action for stream in self.aligner.streams if stream.action)
        self._rests = [rest for space in spaces for rest in rests_of_parts(space.parts)]
        self._first_action: Sequence[float] = ()
        self._has_moved = False  # kept only where an arm has a leader
        self._shapes = {a.key: a.shape for a in arrays if a.codec == "rows" and len(a.shape) > 1}
        self._counts: dict[str, Counter[str]] = {name: Counter() for name in (*TROUBLES, "clamps")}

    @property
    def duration_s(self) -> float:
        return (self._last_ns - self._first_ns) / 1e9

    def note(self, at_ns: int, kind: str, text: str = "") -> None:
        """Put an event of the daemon's own into the raw log."""
        self.unlogged.append(
            Event(stream="daemon/event", capture_ns=at_ns, arrival_ns=at_ns, kind=kind, text=text)
        )

    def add(self, messages: Sequence[Message]) -> None:
        self.unlogged += messages
        for message in messages:
            self.aligner.add(message)
            is_notable = message.clamps if type(message) is Command else type(message) is Event
            if is_notable and message.capture_ns >= self.start_ns:
                self._count(message)

    def _count(self, message: Message) -> None:
        if isinstance(message, Command):
            for clamp in message.clamps:
                self._counts["clamps"][clamp] += 1
            if message.near:
                arm = message.stream.partition("/")[0]
                self.cautions[arm, message.near] = f"{arm} was held back: {message.near}"
        elif isinstance(message, Event) and message.kind in ("input_lost", "refused"):
            self._counts[message.kind][message.stream.partition("/")[0]] += 1
        elif isinstance(message, Event) and message.kind == "taken_over" and self.state is State.RECORDING:
            self._takeovers[message.stream] += 1

    def annotate(self, counts: Mapping[Any, int], warnings: Sequence[str], withheld: Sequence[str]) -> None:
        self.withheld = withheld
        for name, total in counts.items():
            self._counts[name]["policy"] = total
        self.cautions |= {("", str(number)): text for number, text in enumerate(warnings)}

    def end(self, ending: Ending, at_ns: int) -> None:
        """The first ending stands. Steps up to `at_ns` are still taken."""
        if self.state is State.RECORDING:
            self.state, self.ending, self.aligner.end_ns = State.STOPPING, ending, at_ns
            self.note(at_ns, "stop", ending.reason)

    def poll(self, now_ns: int, late: Collection[str] = ()) -> list[StepRow]:
        """The rows that have become final. With the last of them, the state becomes SAVING."""
        steps = self.aligner.poll(now_ns, late)
        if fault := self.aligner.fault:
            self.end(Ending("faulted", str(fault)), now_ns)
            if self.ending.status == "complete":  # a stream failed before the stop's last steps had come
                self.ending = replace(self.ending, status="faulted", reason=str(fault), terminated=False)
        # Only a clean stop waits for its last steps, since after a fault they may never come.
        if self.state is State.STOPPING and (self.aligner.finished or self.ending.status != "complete"):
            self.state = State.SAVING
        if self.rewards:
            steps = self.rewards.pass_on(steps, now_ns, flush=self.state is State.SAVING)
        end_ns = self.aligner.end_ns  # it can lie before steps that were still waiting for their rewards
        return [self._row(step) for step in steps if end_ns is None or step.time_ns <= end_ns]

    def _row(self, step: AlignedStep) -> StepRow:
        self._first_ns = self._first_ns if self.steps else step.time_ns
        self.steps, self._last_ns = self.steps + 1, step.time_ns
        self._control_steps.update(set(step.sources.values()))
        if self.led:
            self._watch_leaders(step)
        for column, flags in step.flags.items():
            for name, bit in COUNTED_FLAGS.items():
                if flags & bit:
                    self._counts[name][column] += 1
        for follower, master in self.masters.items():
            if not (step.flags[follower] | step.flags[master]) & (ABSENT | HELD):
                self._lags_ns[follower].append(step.offsets_ns[follower] - step.offsets_ns[master])
        data = {**self.blanks, **step.values}
        for key, shape in self._shapes.items():  # messages carry arrays flattened
            data[key] = np.reshape(data[key], shape)
        data[TIME] = self.start_unix_s + (step.time_ns - self.start_ns) / 1e9
        data[STAGE] = bisect_right(self.marks_ns, step.time_ns)
        return data, step.quality(self._columns)

    def news(self) -> str | None:
        """Once, what the operator should not have to finish the take to learn."""
        if self._told_untracked or not (lost := self._counts["untracked_steps"]):
            return None
        self._told_untracked = True
        return f"{' and '.join(lost)} lost its tracking, so this take will not be trained on. Begin again"

    def _watch_leaders(self, step: AlignedStep) -> None:
        self._counts["unled_steps"].update(arm for arm in self.led if step.sources.get(arm) == "none")
        if not self._has_moved and any(who != "none" for who in step.sources.values()):
            self._first_action = self._first_action or step.values[ACTION]
            self._has_moved = has_moved(self._first_action, step.values[ACTION], self._rests)

    def _sync_s(self) -> dict[str, float]:
        cameras = (stream for stream in self.aligner.streams if stream.name in self.masters)
        gaps_s = {camera.name: gap_s(self._lags_ns[camera.name], camera.rate_hz) for camera in cameras}
        return {name: gap for name, gap in gaps_s.items() if gap is not None}

    def verdict(self, losses_now: Counts) -> dict[str, Any]:
        """The fields that finish its record."""
        counts = {name: dict(counter) for name, counter in self._counts.items()}
        if self.rewards and self.rewards.late:
            counts["late_rewards"] = {"client": self.rewards.late}
        if not self._has_moved:
            counts["unmoved_steps"] = dict.fromkeys(counts["unled_steps"], self.steps)
        for name, totals in losses_now.items():
            counts[name] = dict(Counter(totals) - Counter(self.losses_before[name]))
        absent = sorted(self.aligner.absent)
        zeroed = [stream.device for stream in self.aligner.streams if stream.name in absent and stream.arrays]
        warnings = [*warnings_of(counts, zeroed), *self.cautions.values()]
        sync_s = self._sync_s()
        problems = (out_of_step(name, self.masters[name], gap) for name, gap in sync_s.items())
        warnings += [f"{problem.device}: {problem}" for problem in problems if problem]
        wanted_hz = self.layout.rate_hz
        if self.steps > 10 and abs((rate_hz := (self.steps - 1) / self.duration_s) / wanted_hz - 1) > 0.03:
            warnings.append(f"steps came at {rate_hz:.1f} Hz, not {wanted_hz:g}")
        metadata = {WITHHELD: list(self.withheld), STARTS: self.aligner.starts}
        return {
            "status": self.ending.status,
            "outcome": self.ending.outcome,
            "reason": self.ending.reason,
            "ending": "terminated" if self.ending.terminated else "truncated",
            "has_rewards": self.rewards is not None,
            "cause": self.ending.cause,
            "control_steps": dict(self._control_steps),
            "takeovers": max(self._takeovers.values(), default=0),  # one hand takes over every arm
            "sync_s": sync_s,
            "counts": counts,
            "warnings": warnings,
            "absent": absent,
            "metadata": {key: value for key, value in metadata.items() if value},
        }
