"""One recorded episode under a policy, whatever brings its actions."""

import contextlib
import importlib
import os
import threading
import time
from collections import ChainMap, Counter
from collections.abc import Callable, Collection, Mapping
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from recorder.client import ActionRefused, Client, ControlError, Observation
from recorder.client.observations import LiveSteps
from recorder.policy.matching import match, read_contract, wrong_place
from recorder.policy.pictures import ReadyPictures
from recorder.policy.steering import Steering
from recorder.policy.translation import BadActions, PolicyError, ServerOptions
from recorder.schema.arrays import ACTION, POINT_CLOUD
from recorder.schema.episodes.labels import Outcome
from recorder.schema.policy_contract import Contract
from recorder.schema.words import tidy

_WATCH_S, _STEP_TIMEOUT_S, _READY_S = 0.05, 10.0, 10.0
_LEAD_S = 0.01  # how long before an observation is due its pictures are begun
_BLIND_REASONS = {  # by cause
    "policy_server": "the policy's server failed, or its actions could not be used",
    "": "the policy lost the arm, or its runner was stopped",
}


class PolicyEpisode:
    """Gives a policy what its export held, and passes its actions through the gate, while the daemon records.

    Making one checks the rig and moves nothing. `start` takes control. The episode can be ended from outside,
    by the operator or by a fault; the arms then hold, and `running` is false.
    """

    def __init__(
        self,
        client: Client,
        export: str | os.PathLike[str] | Contract | None = None,
        *,
        task: str | None = None,
        server_options: ServerOptions | None = None,
        changed_rig: bool = False,
    ) -> None:
        self._client, self._server_options = client, server_options or ServerOptions()
        contract = export if export is None or isinstance(export, Contract) else read_contract(export)
        self._match = match(client, contract, self._server_options, changed_rig=changed_rig)
        self.warnings, self._changed_rig = self._match.warnings, changed_rig
        # In a blind trial, the other warnings and the reason for an early end are kept from the operator.
        self.shown_warnings: Collection[str] | None = None
        self._withheld: list[str] = []
        self.task = self._choose_task(task)
        self.id = ""
        self.seen: Observation | None = None  # under the rig's own keys
        self.heeded_s = 0.0  # when the arms last took a chunk, or were in a person's hands
        self._steering, self._ended = Steering(client), threading.Event()
        self._pictures = ReadyPictures(self._match.contract, client.arrays)
        self._number = -1  # of the newest step that was seen, counted from the episode's first
        self._watcher: threading.Thread | None = None
        self._ending: dict[str, Any] = {}
        # Loaded on first use, these would make the first chunk late, and the arm would dart to catch up.
        for library in ("cv2", "scipy.spatial.transform"):
            importlib.import_module(library)

    def _choose_task(self, task: str | None) -> str:
        tasks = self._match.contract.tasks
        listed = ", ".join(map(repr, tasks[:10]))
        # An earlier release's export may hold a stray space, and the policy knows the words only with it.
        trained = {tidy(each): each for each in reversed(tasks)}
        if task is not None and task not in tasks:
            task = trained.get(tidy(task), tidy(task))
        if task is None and len(trained) > 1:
            raise PolicyError(f"The export has several tasks: {listed}.", fix="Choose one with --task.")
        if task is not None and tasks and task not in tasks:
            self.warnings.append(f"the policy was not trained on this task's words, but on {listed}"[:1000])
        return task if task is not None else tasks[0] if tasks else self._client.status()["task"]

    @property
    def running(self) -> bool:
        return bool(self.id) and not self._ended.is_set()

    @property
    def period_s(self) -> float:
        """From one of the policy's actions to the next."""
        return self._server_options.action_stride / self._match.contract.rate_hz

    @property
    def input_shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: each.shape for name, each in self._match.contract.inputs.items()}

    @property
    def column_names(self) -> dict[str, tuple[str, ...]]:
        """Of each input and of `action`, where the export names them."""
        contract = self._match.contract
        return {name: each.names for name, each in contract.inputs.items()} | {ACTION: contract.action_names}

    @property
    def starts(self) -> dict[str, tuple[float, ...]]:
        """By slot, where each gripper and hand was as the demonstrations began."""
        return {each.part.slot: each.start for each in self._match.contract.parts if each.start}

    @property
    def planned_until_s(self) -> float:
        return self._steering.course.times_s[-1] if self._steering.course else 0.0

    def start(
        self,
        policy: str,
        metadata: Mapping[str, Any] | None = None,
        *,
        watch: Callable[[], None] | None = None,
    ) -> None:
        """`watch` is called from another thread, often, and once more after the episode has ended."""
        self._check_start()
        self._client.take_control()
        try:
            self.id = self._start_recording(policy, metadata)
        except BaseException:
            self._client.release_control()
            raise
        self._watcher = threading.Thread(target=self._watch, args=(watch or (lambda: None),), daemon=True)
        self._watcher.start()

    def _check_start(self) -> None:
        """Not before now, since the arms may have been sent home since the rig was checked."""
        if not self._match.contract.handheld:
            return
        unlike = self._match.translator.unlike_starts(self._client.observe(after_s=time.monotonic()))
        if unlike and not self._changed_rig:
            raise wrong_place(
                unlike,
                fix="Bring each arm to where the takes began, and make that its home. If it is there, its "
                "tool has other axes than the gripper's `fingertips` had. If it is meant, add --changed-rig.",
            )
        self.warnings += unlike

    def _start_recording(self, policy: str, metadata: Mapping[str, Any] | None) -> str:
        """A stream's rate can dip for a moment, as when a model has just loaded on the same machine."""
        deadline_s = time.monotonic() + _READY_S
        while True:
            try:
                return self._client.start_episode(self.task, policy=policy, metadata=metadata)
            except ControlError as refusal:
                if not refusal.problems or time.monotonic() > deadline_s:
                    raise
                time.sleep(_WATCH_S)

    def _annotate(self) -> bool:
        warnings, shown = self.warnings[:60], self.shown_warnings
        withheld = [text for text in warnings if shown is not None and text not in shown]
        said = {
            "counts": dict(self._steering.counts),
            "warnings": [text for text in warnings if text not in withheld],
            "withheld": [*self._withheld, *withheld],
        }
        return bool(self._client.request("annotate", episode=self.id, **said))

    def _watch(self, watch: Callable[[], None]) -> None:
        """On its own thread, so that the arms stop with the episode even while the policy is thinking."""
        try:
            with contextlib.suppress(ControlError):  # with no daemon, the gates stop by themselves
                while self._annotate() and not self._ended.wait(_WATCH_S):
                    watch()
        finally:
            self.end()
            watch()

    def end(self, *, reason: str = "", cause: str = "") -> None:
        """Stop the arms now, from any thread. With a reason, the episode will be stored as interrupted."""
        if reason and not self._ended.is_set():
            if self.shown_warnings is not None:
                self._withheld, reason = [reason[:4000]], _BLIND_REASONS[cause]
            self._ending = {"interrupted": True, "reason": reason.rstrip("."), "cause": cause}
        self._ended.set()
        self._steering.halt()
        self._client.wake()

    def observe(self, *, after_s: float | None = None) -> dict[str, Any] | None:
        """The policy's inputs and `prompt` at the newest step. None once the episode has ended.

        With `after_s`, it waits until then, and then for a new step at the export's rate on which the policy
        has the arms.
        """
        if after_s is not None:
            self._ended.wait(max(after_s - _LEAD_S * (self.seen is not None) - time.monotonic(), 0))
        stride = 1 if after_s is None else self._match.stride
        with self._client.live() as live:
            known = live.made if after_s is not None and self.seen is not None else 0
        while self.running:
            if (steps := self._steps_after(known, stride, after_s or 0)) is None:
                break
            self.seen = Observation(steps, self._client.arrays)
            if after_s is None or set(self.seen.control.values()) == {"policy"}:
                return self._request(self.seen)
            self._steering.forget()
            self.heeded_s, known = time.monotonic(), self._number + 1
        return None

    def _steps_after(self, known: int, stride: int, due_s: float) -> list[Any] | None:
        """A history that ends after the first `known` steps, and after all that were made before `due_s`.

        The first step stands for those before it.
        """
        history: list[Any] = []

        def is_over(live: LiveSteps) -> bool:
            nonlocal known
            if not self.running:
                return True
            if time.monotonic() < due_s:
                known = live.made
            newest = (live.made - 1) // stride * stride
            if not live.steps or newest < max(known, live.made - len(live.steps)):
                self._pictures.forget_old()
                self._pictures.begin(live.newest_pictures())
                return False
            if self.seen is None:  # inputs that are relative to the start need its very first step
                self._match.translator.begin(Observation([live.steps[0]], self._client.arrays))
            self._number, gap = newest, self._server_options.history_stride * self._match.stride
            last = len(live.steps) - live.made + newest
            history.extend(
                live.steps[max(last - n * gap, 0)] for n in range(self._server_options.history or 1)
            )
            return True

        self._client.wait_for_steps(is_over, _STEP_TIMEOUT_S)
        return history[::-1] or None

    def _request(self, seen: Observation) -> dict[str, Any]:
        try:
            steps: Any = ChainMap(self._pictures.of(seen.steps), cast(Any, seen))
            if self._match.clouds:
                steps[POINT_CLOUD] = self._match.clouds.of(seen)
            inputs = self._match.translator.inputs(steps, len(seen.time_s))
        except KeyError as error:
            raise PolicyError(f"A device that the policy needs is absent: {error.args[0]}.") from error
        if self._server_options.history is None:
            inputs = {name: steps[-1, ...] for name, steps in inputs.items()}
        return inputs | {"prompt": self.task}

    def rehearse(self, infer: Callable[[dict[str, Any]], NDArray[Any]]) -> None:
        """Ask a policy once, and check its answer. Nothing moves."""
        seen = self._client.observe(self._server_options.history or 1)
        self._match.translator.begin(Observation(seen.steps[:1], self._client.arrays))
        self._translate(infer(self._request(seen)), seen)

    def _translate(self, actions: ArrayLike, seen: Observation) -> tuple[NDArray[Any], Counter[str]]:
        try:
            rows, are_relative = np.array(actions, float, ndmin=2), self._server_options.relative_actions
            return self._match.translator.actions(rows, seen, are_relative=are_relative)
        except ValueError as error:
            raise BadActions(f"The policy's actions cannot be used: {error}.") from error

    def act(self, actions: ArrayLike, *, is_due_now: bool = False) -> bool:
        """Follow the answer to the last observation. False if it came late, or a person has the arm.

        `is_due_now` is for a caller that keeps time itself, and hands over each action as its turn comes.
        """
        if self.seen is None:
            raise RuntimeError("Call observe() before act().")
        # A chunk that a gate would never take whole is cut before it costs any time.
        try:
            rows, changed = self._translate(np.array(actions, float, ndmin=2)[:1024], self.seen)
        except BadActions:
            self._steering.counts["bad_actions"] += 1
            raise
        contract = self._match.contract
        first_s = (
            self.seen.time_s[-1]
            + (contract.shift_steps + self._server_options.action_offset) / contract.rate_hz
        )
        first_s = time.monotonic() + self.period_s if is_due_now else first_s
        if not self.running or self._was_taken_over(self.seen):
            self._steering.forget()
            self.heeded_s = time.monotonic()
            return False
        self._steering.counts.update(changed)
        try:
            taken = self._steering.follow(first_s + np.arange(len(rows)) * self.period_s, rows, self.period_s)
        except ActionRefused as refusal:
            self._steering.counts["bad_actions"] += refusal.kind == "malformed"
            self.end(reason=f"the policy lost the arm ({refusal})")
            return False
        if taken or self._steering.is_locked_out:
            self.heeded_s = time.monotonic()
        return taken

    def _was_taken_over(self, seen: Observation) -> bool:
        """Since that step. The person has changed the scene, so actions from before are no longer safe."""
        with self._client.live() as live:
            later = [step for step in live.steps if step.time_ns / 1e9 >= seen.time_s[-1]]
        return any(source != "policy" for step in later for source in step.sources.values())

    def stop(self, outcome: Outcome | None = None) -> dict[str, Any]:
        """Stop the arms, save the episode and give up control. Returns its verdict, however it ended."""
        client = self._client
        self.end()
        try:
            if self._watcher:
                self._watcher.join()
            self._annotate()
            client.hand_over_episode()
            for given in dict.fromkeys((outcome, None)):  # an operator's own outcome stands
                with contextlib.suppress(ControlError):  # it has ended already, and the status says how
                    return client.request("stop", episode=self.id, outcome=given, **self._ending)
            last = client.status().get("last_episode")
            if not last or last["id"] != self.id:
                raise ControlError(
                    f"Episode {self.id} has ended, and another has begun or been opened since."
                )
            return last
        finally:
            client.release_control()
