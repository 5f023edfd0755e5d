"""Observe a running rig, act on it through the motion gate, and record what happens."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from recorder.align.steps import AlignedStep
from recorder.bus import runtime
from recorder.bus.control import ControlError, call
from recorder.client.link import BusConnection
from recorder.client.observations import MAX_STEPS, LiveSteps, Observation
from recorder.schema.action_space import ActionSpace
from recorder.schema.actions import MAX_ACTIONS
from recorder.schema.arrays import ACTION, Declarations
from recorder.schema.episodes.labels import Outcome
from recorder.schema.problems import Problem
from recorder.schema.streams import Stream

T = TypeVar("T")
_ANSWER_TIMEOUT_S = 5.0
_SKIP_LATE_MARGIN_S = 0.012
_EXTRA_MARGINS_S = (0.0, 0.01, 0.04, 0.1, 0.25)
_CHUNK_FAULTS = ("malformed", "late", "far")
_REHEARSED_AT_ONCE = 32


class ActionRefused(ControlError):
    """No action of the chunk will be carried out."""

    def __init__(self, message: str, kind: str = "") -> None:
        super().__init__(message)
        self.kind = kind  # one of: malformed, late, far, busy, taken over, no control


def send_in_time(send: Callable[[float], T], least_margin_s: float) -> T:
    """Call `send` with how far ahead its first action must lie, and with more each time that it is late.

    How long the way to the arm takes depends on the machine's load. The last refusal is raised.
    """
    for extra_s in _EXTRA_MARGINS_S[:-1]:
        try:
            return send(least_margin_s + extra_s)
        except ActionRefused as refusal:
            if refusal.kind != "late":
                raise
    return send(least_margin_s + _EXTRA_MARGINS_S[-1])


class Client:
    """A program's connection to a running rig, for use from one thread.

    Times are seconds on `time.monotonic()`, and actions are laid out as in the dataset. Users can rely on
    the members that docs/policies.md describes. The others are for the recorder's own packages.
    """

    def __init__(self, runtime_dir: str | os.PathLike[str] | None = None, *, only: str | None = None) -> None:
        """With `only`, it neither sees nor controls any arm or actuator but that one."""
        self._folder = Path(runtime_dir).absolute() if runtime_dir else runtime.runtime_dir()
        rig = _with_only(self.request("describe"), only) if only else self.request("describe")
        self.rate_hz: float = rig["rate_hz"]
        self.arms: dict[str, dict[str, Any]] = rig["arms"]  # width, rate_hz and safety limits
        self.arrays: dict[str, dict[str, Any]] = rig["arrays"]  # shape, dtype and attrs of one step
        self.settings: dict[str, dict[str, Any]] = rig["settings"]  # each device's table in the rig file
        self._link = BusConnection(self._folder, rig, f"{os.getpid()}-{os.urandom(2).hex()}")
        streams = self._link.live.streams
        self.declarations = Declarations({each.key: each for stream in streams for each in stream.arrays})
        self.space = ActionSpace(tuple(part for s in streams if s.action for part in s.action.parts))
        self.limits = self.space.limits_from(self.arms)  # by each part's slot
        self._episode: str | None = None

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise TypeError("A Client holds sockets. Make it in the process that uses it.")

    def close(self) -> None:
        """Give up control. An episode that this client left running is kept as `interrupted`."""
        self.release_control()
        if self._episode:
            with contextlib.suppress(ControlError):
                self.request("stop", episode=self._episode, interrupted=True)
        self._episode = None
        self._link.close()

    def request(self, command: str, **arguments: Any) -> Any:
        """Any request of the control socket. It may be made from any thread."""
        return call(command, self._folder, timeout_s=120, **arguments)

    def status(self) -> dict[str, Any]:
        """As `recorder status --json`."""
        return self.request("status")

    def enable(self, *, move_gripper: bool = False) -> None:
        """`move_gripper` agrees that a gripper opens and closes, if it must do so to activate."""
        self.request("enable", move_gripper=move_gripper)

    def disable(self) -> None:
        self.request("disable")

    def home(self) -> None:
        self.request("home")

    def observe(self, n: int = 1, *, after_s: float | None = None, timeout_s: float = 5.0) -> Observation:
        """The last `n` steps. With `after_s`, wait, and end at the first step later than that."""
        if not 1 <= n <= MAX_STEPS:
            raise ValueError(f"n must be from 1 to {MAX_STEPS}, not {n}.")

        def steps(live: LiveSteps) -> list[AlignedStep]:
            held = list(live.steps)
            ends = [
                i for i in range(n, len(held) + 1) if after_s is None or held[i - 1].time_ns / 1e9 > after_s
            ]
            end = 0 if not ends else ends[-1] if after_s is None else ends[0]
            return held[max(end - n, 0) : end]

        wait_s = timeout_s + n / self.rate_hz + max((after_s or 0) - time.monotonic(), 0)
        return Observation(self.wait_for_steps(steps, wait_s), self.arrays)

    def wait_for_steps(self, pick: Callable[[LiveSteps], T | None], timeout_s: float) -> T:
        """The first true result of `pick`, which is called at each new frame or step, as within `live`."""
        live = self._link.live
        if found := self._link.wait(lambda: pick(live), timeout_s):
            return found
        raise ControlError(
            f"No observation came in {timeout_s:.3g} s: {live.trouble}. See `recorder status`."
        )

    def wake(self) -> None:
        """Have `wait_for_steps` call its `pick` again now. It may be called from any thread."""
        with self._link.changed:
            self._link.changed.notify_all()

    @contextlib.contextmanager
    def live(self) -> Iterator[LiveSteps]:
        """The latest steps and samples, which stand still within the block. So keep it short."""
        with self._link.changed:
            yield self._link.live

    def take_control(self, *, source: Literal["policy", "replay"] = "policy") -> None:
        """Become the one client that may move the arms, which must be enabled. It does not end a takeover."""
        if not self.arms:
            raise ControlError("The rig has no arm or other actuator to control.")
        self._link.holding = True
        deadline_s = time.monotonic() + _ANSWER_TIMEOUT_S
        while True:  # the first tries may be sent before the sockets have joined
            problems = self._link.ask("claim", {arm: {"source": source} for arm in self.arms}, 0.1)
            if not any(each.code in ("late", "silent") for each in problems) or time.monotonic() > deadline_s:
                break
        if problems:
            self.release_control()
            raise ControlError(
                "Cannot take control: " + "; ".join(f"{each} [{each.device}]" for each in problems)
            )

    def release_control(self) -> None:
        if self._link.holding:
            self._link.holding = False
            self._link.ask("release", {arm: {} for arm in self.arms}, 1.0)

    def hand_back(self) -> None:
        """End a takeover, as `recorder hand-back` does. Call it on the operator's word, never in a loop."""
        self.request("hand_back")

    def schedule(self, actions: ArrayLike, times_s: ArrayLike, *, skip_late: bool = False) -> int:
        """Plan to be at each target at its time, replacing what was planned from the first on.

        Returns how many were taken: all of them, unless `skip_late` dropped those already due.
        """
        width = self.space.width
        rows, times = np.array(actions, float, ndmin=2), np.array(times_s, float, ndmin=1)
        if rows.shape != (len(times), width) or times.ndim != 1 or not 1 <= len(times) <= MAX_ACTIONS:
            expected = f"expected 1 to {MAX_ACTIONS} actions of {width} numbers with a time each"
            raise _refused(
                [Problem("malformed", f"{expected}, but got shapes {rows.shape} and {times.shape}")]
            )
        if not (np.abs(times) < 1e9).all():
            raise _refused(
                [Problem("malformed", "times must be finite, on time.monotonic() and not time.time()")]
            )
        if not self._link.holding:
            raise _refused([Problem("no control", "call take_control() first")])

        def send_those_ahead(margin_s: float) -> int:
            ahead = times > time.monotonic() + margin_s
            return self._send(rows[ahead], times[ahead]) if ahead.any() else 0

        return send_in_time(send_those_ahead, _SKIP_LATE_MARGIN_S) if skip_late else self._send(rows, times)

    def _by_arm(self, rows: NDArray[Any]) -> dict[str, list[list[float]]]:
        return {device: rows[:, span].tolist() for device, span in self.space.devices.items()}

    def _send(self, rows: NDArray[Any], times_s: NDArray[Any]) -> int:
        """All arms take the chunk, or none does. So with several, each must agree before any acts on it."""
        times_ns = np.rint(times_s * 1e9).astype(np.int64).tolist()
        chunks = {arm: {"times_ns": times_ns, "targets": part} for arm, part in self._by_arm(rows).items()}
        several = len(self.arms) > 1
        if problems := self._link.ask("offer" if several else "actions", chunks, _ANSWER_TIMEOUT_S):
            # A fault of the chunk leaves every arm on the old plan. After any other, one arm has left it.
            if any(each.code not in _CHUNK_FAULTS for each in problems):
                self.drop_plans()
            raise _refused(problems)
        if several and (
            problems := self._link.ask("commit", {arm: {} for arm in self.arms}, _ANSWER_TIMEOUT_S)
        ):
            self.drop_plans()
            raise _refused(problems)
        return len(rows)

    def drop_plans(self) -> None:
        """Everything stops and holds, and control is kept. It may be called from any thread."""
        for arm in self.arms:
            self._link.send(arm, "actions")

    def rehearse(self, rows: NDArray[Any]) -> None:
        """Raise ActionRefused if a gate would stop short on this path. Nothing moves."""
        # A few poses at a time, as the servo loop checks them between two ticks. The empty part resets it.
        for part in (rows[:0], *np.split(rows, range(_REHEARSED_AT_ONCE, len(rows), _REHEARSED_AT_ONCE))):
            # One arm after another, so that each can keep clear of where those before it would be.
            joints: dict[str, Any] = {}
            for arm, targets in self._by_arm(part).items():
                path = {arm: {"targets": targets, "others": joints}}
                if problems := self._link.ask("rehearse", path, _ANSWER_TIMEOUT_S):
                    raise _refused(problems)
                joints[arm] = self._link.answer(arm).joints

    def start_episode(
        self,
        task: str | None = None,
        *,
        rewards: bool = False,
        policy: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> str:
        """Returns its id. Observations begin anew, with the steps that it stores."""
        about = {"policy": policy or ("" if self._link.holding else None), "metadata": dict(metadata or {})}
        started = self.request("start", task=task, rewards=rewards, by_client=True, **about)
        with self._link.changed:
            self._link.live.restart(started["start_ns"], started["rotations"], started["absent"])
        self._episode = started["id"]
        return started["id"]

    def reward(self, value: float, step_s: float) -> bool:
        """Add to the reward of the step at this time. False if it came late, and went to the next."""
        if not np.isfinite(value):
            raise ValueError(f"A reward must be finite, not {value}.")
        return self.request("reward", episode=self._episode, reward=float(value), at_ns=round(step_s * 1e9))

    def stop_episode(
        self,
        outcome: Outcome | None = None,
        *,
        terminated: bool | None = None,
        last_step_s: float | None = None,
        interrupted: bool = False,
    ) -> dict[str, Any]:
        """Returns the verdict once it is durable. By default an episode with an outcome is terminated."""
        at_ns = None if last_step_s is None else round(last_step_s * 1e9)
        episode, self._episode = self._episode, None
        ending = {"outcome": outcome, "terminated": terminated, "interrupted": interrupted}
        return self.request("stop", episode=episode, at_ns=at_ns, **ending)

    def hand_over_episode(self) -> None:
        """The caller will end the running episode itself, so `close` is to leave it alone."""
        self._episode = None

    def label(self, episode_id: str, outcome: Outcome | None) -> None:
        self.request("label", episode=episode_id, outcome=outcome)


def _with_only(rig: dict[str, Any], arm: str) -> dict[str, Any]:
    if arm not in rig["arms"] and arm in rig["settings"]:  # another program drives it, and then all the rest
        return rig
    others, own = rig["arms"].keys() - {arm}, rig["arms"][arm]
    return rig | {
        "arms": {arm: own},
        "streams": [
            each for each in msgspec.convert(rig["streams"], list[Stream]) if each.device not in others
        ],
        "arrays": rig["arrays"] | {ACTION: rig["arrays"][ACTION] | {"shape": [own["width"]], "attrs": {}}},
    }


def _refused(problems: Sequence[Problem]) -> ActionRefused:
    kinds = ["no control" if each.code == "silent" else each.code for each in problems]
    sentences = (
        f"{kind}: {p}" + f" [{p.device}]" * bool(p.device) for kind, p in zip(kinds, problems, strict=True)
    )
    refusal = ActionRefused("; ".join(sentences), kinds[0])
    refusal.problems = problems
    return refusal
