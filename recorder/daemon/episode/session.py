"""Starts, stops and saves episodes. It joins the devices, the running episode and the writer thread."""

import concurrent.futures
import shlex
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

import msgspec

from recorder import __version__
from recorder.align.aligner import Aligner
from recorder.bus.control import ControlError
from recorder.bus.messages import AnyMessage
from recorder.daemon.control.client_watch import ClientWatch
from recorder.daemon.control.requests import (
    Annotate,
    Discard,
    Mark,
    Open,
    Prune,
    Relabel,
    Request,
    Reward,
    Set,
    Start,
    Stop,
    Undo,
)
from recorder.daemon.control.server import Reply
from recorder.daemon.devices.fleet import Devices
from recorder.daemon.episode.bump_watch import BumpWatch, Views
from recorder.daemon.episode.dataset_requests import DatasetRequests, verdict_of
from recorder.daemon.episode.dataset_watch import DatasetWatch
from recorder.daemon.episode.record_gate import device_refusals, disk_refusals
from recorder.daemon.episode.recording import Ending, Recording, State
from recorder.daemon.episode.rewards import RewardWait
from recorder.daemon.notices import Notices
from recorder.rig.arrays import blanks
from recorder.rig.file import Rig
from recorder.schema.episodes import Episode
from recorder.schema.episodes.labels import Outcome
from recorder.schema.problems import Problem
from recorder.schema.words import count
from recorder.store.format.layout import Layout
from recorder.store.format.paths import DatasetPaths
from recorder.store.format.records import new_episode_id

_MAX_UNLOGGED = 500
_MAX_STOPS_WAITING = 16
_ROUNDING_NS = 1000  # a client has its times as float seconds
_CLIENT_GRACE_S = 0.5
_DISCARDED = Ending("interrupted", "discarded while it was being recorded")


class Session:
    """Records episodes into one dataset, one at a time. `episode` is None while it is idle."""

    def __init__(
        self,
        rig: Rig,
        layout: Layout,
        devices: Devices,
        notices: Notices,
        bumps: BumpWatch,
        clock_ns: Callable[[], int],
    ) -> None:
        self._clock_ns = clock_ns
        self._bumps, self.views = bumps, Future[Views]()  # as the latest episode began
        self._rig, self._devices, self._notices, self._blanks = rig, devices, notices, blanks(rig)
        settings = msgspec.structs.replace(rig.dataset, path=DatasetPaths(rig.dataset.path).given)
        self._dataset = DatasetWatch(settings, layout, notices, clock_ns)
        self.disk = self._dataset.disk
        self._requests = DatasetRequests(settings, self._dataset, notices)
        self._pending = self._requests.pending
        self.episode: Recording | None = None
        self.client: ClientWatch | None = None  # set if a client started the episode
        self._saved: Future[Episode] = Future()  # done once an episode that is SAVING is durable
        self._stop_replies: list[tuple[Reply, Outcome | None]] = []  # with the outcome that each gave

    def is_in(self, *states: State) -> bool:
        return self.episode is not None and self.episode.state in states

    def refusals(self, now_ns: int, *, by_client: bool = False) -> list[Problem]:
        """Every reason not to start an episode."""
        problems = list(device_refusals(self._devices, now_ns, by_client=by_client))
        if waiting := self._pending.busy() or self._dataset.backlog():
            problems.append(waiting)
        elif trouble := self.disk.trouble:
            problems.append(Problem("dataset", trouble))
        return [*problems, *disk_refusals(self.disk.room, self._rig.dataset.min_free_gb)]

    def start(self, now_ns: int, request: Start, caller_pid: int) -> dict[str, Any]:
        if self.episode:
            is_running = self.is_in(State.RECORDING)
            doing = "is being recorded; stop it first" if is_running else "is still being saved; try again"
            raise ControlError(f"Cannot start: episode {self.episode.id} {doing}.")
        if problems := self.refusals(now_ns, by_client=request.by_client):
            refusal = ControlError("Cannot start:" + "".join(f"\n  - {problem}" for problem in problems))
            refusal.problems = problems
            raise refusal
        devices, settings, rotations = self._devices, self._rig.dataset, self.disk.rotations
        absent = [name for name in devices.processes if devices.problem(name, now_ns)]
        aligner = Aligner(
            devices.streams,
            rate_hz=settings.rate_hz,
            reference=settings.reference,
            start_ns=now_ns,
            rotations=rotations,
            absent=absent,
        )
        unix_s = time.time() - (self._clock_ns() - now_ns) / 1e9
        rewards = RewardWait(settings.reward_wait_s, settings.rate_hz) if request.rewards else None
        self.episode = episode = Recording(
            new_episode_id(),
            aligner,
            self.disk.layout,
            self._blanks,
            now_ns,
            unix_s,
            rewards,
            devices.losses(),
            self._rig.masters,
            [name for name, process in devices.processes.items() if process.arm.leader],
        )
        timeout_s = max((each.settings.timeouts.client_timeout_s for each in self._rig.movers), default=0)
        grace_s = timeout_s + _CLIENT_GRACE_S
        self.client = ClientWatch(caller_pid, grace_s, now_ns) if request.by_client else None
        resolved, described = self._rig.resolved(), self._requests.description_for(request)
        resolved["dataset"]["path"] = str(self.disk.path)
        frames = {
            name: devices.monitors[name].recent[-1] for name in self._bumps.cameras if name not in absent
        }
        self.views = self._bumps.check(self.disk.path, episode.id, frames)
        self.disk.begin(
            episode_id=episode.id,
            **described._asdict(),
            stages=settings.stages,
            policy=request.policy or "",
            metadata=request.metadata,
            rig=resolved,
            devices={name: p.facts() for name, p in devices.processes.items() if p.health},
            software_version=__version__,
            started_unix_s=unix_s,
            absent=absent,
            streams=msgspec.json.encode(devices.streams).decode(),
        )
        episode.note(now_ns, "start")
        # The subscriptions are always open, so the messages from just before the start are at hand.
        for monitor in devices.monitors.values():
            episode.add(monitor.recent)
        self._notices.post(
            "start", f"Recording episode {episode.id}{'' if described.task.strip() else ', with no task'}"
        )
        return {
            "id": episode.id,
            "start_ns": now_ns,
            "rotations": rotations,
            "absent": absent,
            "task": described.task,
        }

    def _episode_in(self, states: Any, verb: str, episode_id: str | None = None) -> Recording:
        if self.episode and episode_id not in (None, self.episode.id):
            raise ControlError(f"Cannot {verb}: episode {episode_id} has ended, and another is running.")
        if self.episode and self.episode.state in states:
            return self.episode
        last = self._requests.last
        how = f" Episode {last['id']} ended {last['status']}: {last['reason']}." if last else ""
        raise ControlError(f"Cannot {verb}: nothing is being recorded.{how}")

    def mark(self, now_ns: int, request: Mark) -> dict[str, Any]:
        episode = self._episode_in([State.RECORDING], "mark", request.episode)
        episode.marks_ns.append(now_ns)
        episode.note(now_ns, "mark")
        return {"stage": len(episode.marks_ns)}

    def reward(self, now_ns: int, request: Reward) -> bool:
        episode = self._episode_in([State.RECORDING], "reward", request.episode)
        if episode.rewards is None:
            raise ControlError("Cannot reward: start the episode with rewards=True.")
        if not episode.start_ns - _ROUNDING_NS <= (at_ns := request.at_ns or now_ns) <= now_ns:
            raise ControlError("Cannot reward: give the time of a step of this episode, from `time_s`.")
        return episode.rewards.give(at_ns, request.reward)

    def annotate(self, request: Annotate) -> bool:
        if self.episode and self.episode.id == request.episode:
            self.episode.annotate(request.counts, request.warnings, request.withheld)
            return self.is_in(State.RECORDING)
        return False

    def stop(self, now_ns: int, request: Stop, reply: Reply) -> None:
        """The reply goes out once the episode is durable. A few more callers may wait for that too."""
        if not self.episode and self._requests.was_cut_short(request.episode) and request.outcome:
            self._pending.require_room(request.command)
            return self._requests.give_outcome(request.outcome, reply)
        crowded = len(self._stop_replies) > _MAX_STOPS_WAITING
        episode = self._episode_in([] if crowded else State, "stop", request.episode)
        first = episode.ending
        if first.status == "complete" and request.outcome not in (None, first.outcome):
            raise ControlError(
                f"Cannot stop as a {request.outcome}: episode {episode.id} was already stopped "
                f"{f'as a {first.outcome}' if first.outcome else 'with no outcome'}. To change that, run: "
                f"recorder label {shlex.quote(str(self.disk.path))} {episode.id} --outcome {request.outcome}"
            )
        terminated = bool(request.outcome) if request.terminated is None else request.terminated
        reason = f"stopped by the {'client' if request.episode and self.client else 'operator'}"
        ending = Ending("complete", reason, request.outcome, terminated)
        if request.interrupted:
            reason = request.reason or "its client left it unfinished"
            ending = Ending("interrupted", reason, cause=request.cause)
        episode.end(ending, min(request.at_ns + _ROUNDING_NS, now_ns) if request.at_ns else now_ns)
        self._stop_replies.append((reply, None if request.interrupted else request.outcome))

    def edit(self, now_ns: int, request: Request, reply: Reply) -> None:
        """Pass a request on, unless the running episode stands in its way."""
        self._pending.require_room(request.command)
        running, requests = self.episode and self.episode.id, self._requests
        match request:
            case Set():
                kept = requests.in_hand and not requests.in_hand.get("discarded") and requests.in_hand["id"]
                is_near = request.episode in (running, kept)
                requests.describe(request, reply, request.episode if is_near else None)
            case Relabel():
                requests.label(request, reply)
            case Discard() if running and request.episode not in (None, running):
                raise ControlError(
                    f"Cannot discard: episode {request.episode} has ended, and another is running."
                )
            case Discard():
                self.abort(_DISCARDED, now_ns)
                requests.discard(request.episode, reply)
            case _ if running:
                raise ControlError(f"Cannot {request.command} while recording. Stop the episode first.")
            case Undo():
                requests.undo(request, reply)
            case Open():
                requests.open(request, reply)
            case Prune():
                requests.prune(request, reply)

    def require_room(self, verb: str) -> None:
        self._pending.require_room(verb)

    def visit(self, path: str, reply: Reply) -> None:
        """Open an evaluation's dataset, to which a restart of the daemon does not return."""
        self.require_room("evaluate")
        if self.episode:
            raise ControlError("Cannot evaluate while recording. Stop the episode first.")
        self._requests.open(Open(path), reply, is_visit=True)

    def come_back(self, path: str, reply: Reply) -> None:
        self._requests.come_back(path, reply)

    def lacks_outcome(self) -> bool:
        """Whether the latest episode has ended well, and has not been judged."""
        if self.episode:
            return self.episode.ending.status == "complete" and not self.episode.ending.outcome
        last = self._requests.last
        return bool(last and last["status"] == "complete" and not last["outcome"])

    def judge(self, outcome: Outcome, reply: Reply) -> None:
        self.require_room("stop")
        self._requests.give_outcome(outcome, reply)

    def exclude(self, episode_id: str, reply: Reply) -> None:
        self.require_room("void")
        self._pending.add("void", self.disk.label(episode_id, excluded=True), reply)

    def abort(self, ending: Ending, now_ns: int) -> None:
        """Hand the episode to the writer now, without waiting for its last steps."""
        if (episode := self.episode) and episode.state is not State.SAVING:
            episode.end(ending, now_ns)
            episode.aligner.finished = True
            self._record(episode, now_ns)

    def lose(self, device: str, why: str, now_ns: int) -> None:
        if self.episode and self._rig.devices[device].settings.optional:
            self.episode.aligner.drop(device)
        elif self.episode:
            self.episode.end(Ending("faulted", why), now_ns)

    def caution(self, now_ns: int, cautions: dict[tuple[str, str], str]) -> None:
        """Store the warnings that stand now with the running episode, and note in its log when each began."""
        if (episode := self.episode) and episode.state is State.RECORDING:
            for key in [key for key in cautions if key not in episode.cautions]:
                episode.cautions[key] = cautions[key]
                episode.note(now_ns, "warning", cautions[key])

    def hear(self, messages: Sequence[AnyMessage]) -> None:
        if self.episode and self.episode.state is not State.SAVING:
            self.episode.add(messages)

    def advance(self, now_ns: int) -> None:
        self.disk.now_s = now_ns / 1e9
        self.disk.watch_disk()
        self._dataset.tell_of_changes()
        # The writer works in order. Looking at the changes first means that an episode which was saved before
        # one of them is seen to be saved below, and so is announced before its discard is.
        finished = self._pending.finished()
        if self.episode and self.episode.state is not State.SAVING:
            self._record(self.episode, now_ns)
        if self.episode and self.episode.state is State.SAVING and self._saved.done():
            self._conclude(self.episode)
        for change in finished:
            self._pending.conclude(change)

    def _record(self, episode: Recording, now_ns: int) -> None:
        limit_s = self._rig.dataset.max_episode_s
        if trouble := self.disk.error or self.disk.trouble or self._dataset.backlog():
            episode.end(Ending("faulted", str(trouble)), now_ns)
        elif self.client and self.client.is_lost(now_ns):
            episode.end(Ending("interrupted", "the process of its client ended"), now_ns)
        elif now_ns > (limit_ns := episode.start_ns + round(limit_s * 1e9)):
            episode.end(Ending("interrupted", f"it reached max_episode_s ({limit_s:g})"), limit_ns)
        if not episode.fell_behind and (risk := self._dataset.risk(episode.steps)):
            episode.fell_behind = True
            episode.note(now_ns, "warning", risk)
            self._notices.post("warning", risk)
        rows = episode.poll(now_ns, self._devices.late(now_ns))
        if news := episode.news():
            self._notices.post("fault", news)
        if rows and episode.steps == len(rows):
            self.disk.keep_rotations(dict(episode.aligner.first_rotations))
        episode.unwritten += rows
        is_due = rows and self.disk.wants_steps()
        if is_due or episode.state is State.SAVING or len(episode.unlogged) > _MAX_UNLOGGED:
            self.disk.write(episode.unwritten, episode.unlogged)
            episode.unwritten, episode.unlogged = [], []
        if episode.state is State.SAVING:
            ending = episode.ending
            self._requests.ended(
                {"id": episode.id, "status": ending.status, "reason": ending.reason, "saved": False}
            )
            if ending.status != "complete" and ending is not _DISCARDED:
                self._notices.post("fault", f"Episode {episode.id} {ending.status}: {ending.reason}")
            self._saved = self.disk.finish(episode.verdict(self._devices.losses()), self.views)

    def _conclude(self, episode: Recording) -> None:
        """Tell everyone what the writer has stored. After a disk error, that is always a fault."""
        replies, self._stop_replies, self.episode = self._stop_replies, [], None
        if error := self._saved.exception():
            why = self.disk.error or str(error)
            self._requests.ended({"id": episode.id, "status": "faulted", "reason": why, "saved": False})
            self._notices.post("fault", text := f"Episode {episode.id} could not be finished: {why}")
            for reply, _ in replies:
                reply.refuse(text)
            return
        stored = self._saved.result()
        self._requests.ended(verdict_of(stored) | {"duration_s": episode.duration_s})
        if not stored.steps:
            self._notices.post("warning", f"Episode {stored.id} had no steps, so nothing was saved")
        elif stored.status == "complete":
            notes = "".join(f"; {warning}" for warning in stored.warnings)
            self._notices.post("saved", f"Saved episode {stored.id}: {count(stored.steps, 'step')}{notes}")
        elif episode.ending.status == "complete":
            self._notices.post("fault", f"Episode {stored.id} {stored.status}: {stored.reason}")
        for reply, outcome in replies:
            if outcome and self._requests.was_cut_short(stored.id) and not stored.outcome:
                self._requests.give_outcome(outcome, reply)  # the fault came first, and its ending stood
            else:
                reply.send(self._requests.last)

    @property
    def recording(self) -> bool:
        """True until the episode is durable, unless it is stuck behind a stalled disk."""
        return self.episode is not None and not (self.is_in(State.SAVING) and self._dataset.backlog())

    def warnings(self) -> list[str]:
        """Those about the running episode that stand now."""
        if self.episode is None:
            return []
        hurried = self.disk.encoders.hurried and "The h264 encoders spend more bytes, to catch up"
        return [text for text in (self._dataset.risk(self.episode.steps), hurried) if text]

    def status(self, now_ns: int) -> dict[str, Any]:
        episode, problems = self.episode, self.refusals(now_ns)
        running = episode and {
            "id": episode.id,
            "steps": episode.steps,
            "stage": len(episode.marks_ns),
            "elapsed_s": (now_ns - episode.start_ns) / 1e9,
            "not_durable_s": self._dataset.not_durable_s(episode.steps),
            "saving": episode.state is not State.RECORDING,
        }
        return self._dataset.status(self._devices) | {
            "refusals": list(map(str, problems)),
            "problems": problems,
            "episode": running,
            "last_episode": self._requests.as_labelled(self._requests.last),
            "in_hand": self._requests.as_labelled(self._requests.in_hand),
            "stages": self._rig.dataset.stages,
            **self._requests.description._asdict(),
        }

    def close(self, timeout_s: float) -> bool:
        """False if the disk did not finish in time. The next start then recovers the episode."""
        done = concurrent.futures.wait([self.disk.close()], timeout_s).done
        self.advance(self._clock_ns())
        return bool(done)
