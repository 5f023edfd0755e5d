"""Observe a running rig, act on it through the motion gate, and record what happens."""

import contextlib
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from recorder.bus import runtime
from recorder.bus.control import ControlError, call
from recorder.client.link import BusConnection
from recorder.client.observations import MAX_STEPS, Observation
from recorder.schema.actions import MAX_ACTIONS, ActionSpace
from recorder.schema.episodes.labels import Outcome
from recorder.schema.limits import Limits
from recorder.schema.problems import Problem

_ANSWER_TIMEOUT_S = 5.0
_LATE_MARGINS_S = (0.012, 0.04, 0.1)
_CHUNK_FAULTS = ("malformed", "late", "far")
_REHEARSED_AT_ONCE = 32


class ActionRefused(ControlError):
    """No action of the chunk will be carried out."""

    def __init__(self, message: str, kind: str = "") -> None:
        super().__init__(message)
        # One of: malformed, late, far, busy, taken over, no control. Released code gives only the message.
        self.kind = kind or message.partition(":")[0]


class Client:
    """A program's connection to a running rig, for use from one thread.

    Times are seconds on `time.monotonic()`, and actions are laid out as in the dataset.
    """

    def __init__(self, runtime_dir: str | os.PathLike[str] | None = None) -> None:
        self._folder = Path(runtime_dir).absolute() if runtime_dir else runtime.runtime_dir()
        self._rig = self._call("describe")
        self.rate_hz: float = self._rig["rate_hz"]
        self.arms: dict[str, dict[str, Any]] = self._rig["arms"]  # width, rate_hz and safety limits
        self.arrays: dict[str, dict[str, Any]] = self._rig["arrays"]  # shape, dtype and attrs of one step
        self._link = BusConnection(self._folder, self._rig, f"{os.getpid()}-{os.urandom(2).hex()}")
        self._space = ActionSpace(tuple(stream.action for stream in self._link.live.streams if stream.action))
        self._limits = {name: msgspec.convert(arm["safety"], Limits) for name, arm in self.arms.items()}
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
                self._call("stop", episode=self._episode, interrupted=True)
        self._episode = None
        self._link.close()

    def _call(self, command: str, **arguments: Any) -> Any:
        return call(command, self._folder, timeout_s=120, **arguments)

    def status(self) -> dict[str, Any]:
        """As `recorder status --json`."""
        return self._call("status")

    def enable(self, *, move_gripper: bool = False) -> None:
        """`move_gripper` agrees that a gripper opens and closes, if it must do so to activate."""
        self._call("enable", move_gripper=move_gripper)

    def disable(self) -> None:
        self._call("disable")

    def home(self) -> None:
        self._call("home")

    def observe(self, n: int = 1, *, after_s: float | None = None, timeout_s: float = 5.0) -> Observation:
        """The last `n` steps. With `after_s`, wait, and end at the first step later than that."""
        if not 1 <= n <= MAX_STEPS:
            raise ValueError(f"n must be from 1 to {MAX_STEPS}, not {n}.")
        live = self._link.live

        def steps() -> list[Any]:
            held = list(live.steps)
            ends = [
                i for i in range(n, len(held) + 1) if after_s is None or held[i - 1].time_ns / 1e9 > after_s
            ]
            end = 0 if not ends else ends[-1] if after_s is None else ends[0]
            return held[max(end - n, 0) : end]

        wait_s = timeout_s + n / self.rate_hz + max((after_s or 0) - time.monotonic(), 0)
        if found := self._link.wait(steps, wait_s):
            return Observation(found, self.arrays)
        raise ControlError(f"No observation came in {timeout_s:g} s: {live.trouble}. See `recorder status`.")

    def take_control(self, *, source: Literal["policy", "replay"] = "policy") -> None:
        """Become the one client that may move the arms, which must be enabled. It does not end a takeover."""
        if not self.arms:
            raise ControlError("The rig has no arm to control.")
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
        self._call("hand_back")

    def schedule(self, actions: ArrayLike, times_s: ArrayLike, *, skip_late: bool = False) -> int:
        """Plan to be at each absolute target at its time, replacing what was planned from the first on.

        Returns how many were taken: all of them, unless `skip_late` dropped those already due.
        """
        width = len(self._space.columns)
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
        # How long the way to the arm takes depends on the machine's load, so widen the margin if need be.
        for margin_s in _LATE_MARGINS_S if skip_late else ():
            if not (ahead := times > time.monotonic() + margin_s).any():
                return 0
            try:
                return self._send(rows[ahead], times[ahead])
            except ActionRefused as refusal:
                if refusal.kind != "late" or margin_s == _LATE_MARGINS_S[-1]:
                    raise
        return self._send(rows, times)

    def _by_arm(self, rows: NDArray[Any]) -> dict[str, list[list[float]]]:
        return {space.arm: rows[:, part].tolist() for space, part in self._space}

    def _send(self, rows: NDArray[Any], times_s: NDArray[Any]) -> int:
        """All arms take the chunk, or none does. So with several, each must agree before any acts on it."""
        times_ns = np.rint(times_s * 1e9).astype(np.int64).tolist()
        chunks = {arm: {"times_ns": times_ns, "targets": part} for arm, part in self._by_arm(rows).items()}
        several = len(self.arms) > 1
        if problems := self._link.ask("offer" if several else "actions", chunks, _ANSWER_TIMEOUT_S):
            # A fault of the chunk leaves every arm on the old plan. After any other, one arm has left it.
            if any(each.code not in _CHUNK_FAULTS for each in problems):
                self._drop_plans()
            raise _refused(problems)
        if several and (
            problems := self._link.ask("commit", {arm: {} for arm in self.arms}, _ANSWER_TIMEOUT_S)
        ):
            self._drop_plans()
            raise _refused(problems)
        return len(rows)

    def _drop_plans(self) -> None:
        for arm in self.arms:
            self._link.send(arm, "actions")

    def _rehearse(self, rows: NDArray[Any]) -> None:
        """Raise ActionRefused if a gate would stop short on this path. Nothing moves."""
        # A few poses at a time, as the servo loop checks them between two ticks. The empty part resets it.
        for part in (rows[:0], *np.split(rows, range(_REHEARSED_AT_ONCE, len(rows), _REHEARSED_AT_ONCE))):
            paths = {arm: {"targets": targets} for arm, targets in self._by_arm(part).items()}
            if problems := self._link.ask("rehearse", paths, _ANSWER_TIMEOUT_S):
                raise _refused(problems)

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
        started = self._call("start", task=task, rewards=rewards, by_client=True, **about)
        with self._link.changed:
            self._link.live.restart(started["start_ns"], started["rotations"], started["absent"])
        self._episode = started["id"]
        return started["id"]

    def reward(self, value: float, step_s: float) -> bool:
        """Add to the reward of the step at this time. False if it came late, and went to the next."""
        if not np.isfinite(value):
            raise ValueError(f"A reward must be finite, not {value}.")
        return self._call("reward", episode=self._episode, reward=float(value), at_ns=round(step_s * 1e9))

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
        return self._call("stop", episode=episode, at_ns=at_ns, **ending)

    def label(self, episode_id: str, outcome: Outcome | None) -> None:
        self._call("label", episode=episode_id, outcome=outcome)


def _refused(problems: Sequence[Problem]) -> ActionRefused:
    kinds = ["no control" if each.code == "silent" else each.code for each in problems]
    sentences = (
        f"{kind}: {p}" + f" [{p.device}]" * bool(p.device) for kind, p in zip(kinds, problems, strict=True)
    )
    refusal = ActionRefused("; ".join(sentences), kinds[0])
    refusal.problems = problems
    return refusal
