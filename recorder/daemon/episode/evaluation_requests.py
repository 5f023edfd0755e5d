"""The requests of an evaluation's runner and of its operator, and those that must wait until it is over."""

import contextlib
from typing import Any

from recorder.bus.control import ControlError
from recorder.daemon.control.client_watch import ClientWatch
from recorder.daemon.control.requests import (
    Attend,
    Conclude,
    Discard,
    Evaluate,
    Open,
    Prune,
    Request,
    Set,
    Start,
    Stop,
    Trial,
    Undo,
)
from recorder.daemon.control.server import Reply
from recorder.daemon.episode.evaluation import Evaluation
from recorder.daemon.episode.recording import Ending, State
from recorder.daemon.episode.session import Session
from recorder.daemon.notices import Notices
from recorder.schema.problems import Problem
from recorder.schema.prompts import Act

_VOIDED = Ending("interrupted", "voided by the operator", cause="voided")
_PAUSED = Ending("interrupted", "paused by the operator", cause="voided")
_STOPPED = "Run the same `recorder policy evaluate` again to go on. No finished trial is lost."
_NOT_NOW = {
    "go_on": "the evaluation is not waiting for that",
    "success": "no trial is waiting for a verdict",
    "failure": "no trial is waiting for a verdict",
    "void": "there is no trial to void",
    "end": "pause the evaluation first",
}


class EvaluationRequests:
    """Stands before the session while an evaluation runs, and takes the recorder back however that ends."""

    def __init__(self, session: Session, notices: Notices) -> None:
        self._session, self._notices = session, notices
        self._now: Evaluation | None = None
        self._runner: ClientWatch | None = None
        self._runner_pid, self._is_opening = 0, False
        self._concluded = Reply()  # the runner's, until the recorder is back

    @property
    def is_running(self) -> bool:
        return bool(self._now and not self._now.is_over)

    @property
    def has_trial(self) -> bool:
        return bool(self._now and not self._now.is_over and self._now.prompt.phase in ("trial", "judge"))

    def pressed(self, request: Request) -> Request:
        """What a button of a pedal or a puck means now."""
        if (now := self._now) is None:
            return request
        match request:
            case Start():
                return Trial("close" if now.is_over else "go_on")
            case Stop(outcome="success" | "failure" as outcome):
                return Trial(outcome)
            case Discard():
                return Trial("void")
            case Trial() if now.is_paused:
                return Trial("resume")
        return request

    def serve(self, request: Request, reply: Reply, now_ns: int) -> bool:
        """False if the request is for the rest of the daemon, as at any other time."""
        self._notice_loss(now_ns)
        now = self._now
        match request:
            case Evaluate():
                self._begin(request, reply, now_ns)
            case Attend() if now and not now.is_over and request.run == now.given.run:
                reply.send(self._attend(now, request, now_ns))
            case Attend():
                reply.send({"answer": "end"})
            case Conclude() if now and now.is_away and request.run == now.given.run:
                if not now.is_over:
                    now.end(now_ns, request.remarks if request.table else [_STOPPED], request.table)
                self._concluded, now.is_stranded = reply, False
            case Conclude():
                reply.send({})
            case Trial() if now:
                self._act(now, request, reply, now_ns)
            case Trial():
                raise ControlError(f"Cannot {_said(request.act)}: no evaluation is running.")
            case _ if now and now.is_over:
                return self._serve_after(now, request, reply, now_ns)
            case _ if now:
                return self._serve_during(now, request, reply, now_ns)
            case _:
                return False
        return True

    def _begin(self, request: Evaluate, reply: Reply, now_ns: int) -> None:
        if self.is_running:
            raise ControlError("Cannot evaluate: another evaluation is running. End that one first.")
        before = self._now

        def refused(why: str) -> None:
            self._now, self._is_opening = before, False
            reply.refuse(why)

        def opened(result: Any) -> None:
            self._is_opening = False
            reply.send(result)

        runner_pid, self._is_opening = reply.caller_pid, True
        try:
            self._session.visit(request.path, Reply(on_result=opened, on_refusal=refused))
        except ControlError:
            self._is_opening = False
            raise
        self._now = Evaluation(request, now_ns)
        self._runner, self._runner_pid = ClientWatch(runner_pid, 0, now_ns), runner_pid

    def _attend(self, now: Evaluation, request: Attend, now_ns: int) -> dict[str, Any]:
        now.show(request.prompt, now_ns)
        problems: list[Problem] = []
        if request.act and request.act in now.acts(now_ns, at_once=True):
            problems = self._obstacles(now, now_ns) if request.act == "go_on" else []
            if not problems:
                now.answer(request.act, now_ns)
        return {"answer": now.take_answer(now_ns), "obstacles": list(map(str, problems))}

    def _obstacles(self, now: Evaluation, now_ns: int) -> list[Problem]:
        """A person's go-ahead is for now, so it is refused and never kept until the rig is ready."""
        problems = [] if now.prompt.phase == "finish" else self._session.refusals(now_ns, by_client=True)
        if now.prompt.phase == "scene" and now.given.attended:
            return problems
        return [problem for problem in problems if problem.code in ("latched", "disabled")]

    def _act(self, now: Evaluation, request: Trial, reply: Reply, now_ns: int) -> None:
        act, session = request.act, self._session
        if request.prompt is not None and now.has_moved_on(act, request.prompt):
            raise ControlError(f"Cannot {_said(act)}: the evaluation has moved on since, so look again.")
        if act not in now.acts(now_ns):
            why = "the evaluation is paused" if now.is_paused else _NOT_NOW.get(act, "it is not the time")
            raise ControlError(f"Cannot {_said(act)}: {'the evaluation is over' if now.is_over else why}.")
        running = session.episode if session.is_in(State.RECORDING) else None
        match act:
            case "go_on" if problems := self._obstacles(now, now_ns):
                refusal = ControlError("Cannot go on:" + "".join(f"\n  - {each}" for each in problems))
                refusal.problems = problems
                raise refusal
            case "success" | "failure" if running:
                return session.stop(now_ns, Stop(act), reply)
            case "success" | "failure" if now.prompt.phase == "trial" and not session.lacks_outcome():
                raise ControlError(
                    f"Cannot {_said(act)}: the trial has already ended. Void it to do it again."
                )
            case "go_on" | "success" | "failure":
                now.answer(act, now_ns)
            case "void" if running:
                running.end(_VOIDED, now_ns)
            case "void":
                return session.exclude(now.prompt.last or now.episode or "", self._changing(now, reply))
            case "pause" | "resume":
                now.pause(act == "pause", now_ns)
                self._notices.post("info", f"The evaluation is {'paused' if now.is_paused else 'resumed'}")
                if running:
                    running.end(_PAUSED, now_ns)
            case "end":
                now.end(now_ns, [_STOPPED])
            case "close":
                self._now = None
        reply.send({})

    def _changing(self, now: Evaluation, reply: Reply) -> Reply:
        """Once the change is on disk, the runner is to work out again which trial comes next."""

        def done(result: Any) -> None:
            now.answer("changed", 0)
            reply.send(result)

        return Reply(on_result=done, on_refusal=reply.refuse)

    def _serve_during(self, now: Evaluation, request: Request, reply: Reply, now_ns: int) -> bool:
        session = self._session
        match request:
            case Start(by_client=True) if reply.caller_pid == self._runner_pid:
                if now.is_paused:
                    raise ControlError("Cannot start: the evaluation is paused.")
                started = session.start(now_ns, request, self._runner_pid)
                now.episode = started["id"]
                reply.send(started)
            case Start() | Set() | Open() | Undo() | Prune():
                raise ControlError(
                    f"Cannot {request.command}: an evaluation is running. Go on with it, or pause and end "
                    "it, on the Record page."
                )
            case Stop(outcome="success" | "failure" as outcome) if now.prompt.phase == "judge":
                if outcome not in now.acts(now_ns) or request.episode not in (None, now.prompt.last):
                    return False
                session.judge(outcome, reply)
                now.answer(outcome, now_ns)
            case Discard() if session.episode or now.prompt.last or request.episode:
                session.edit(now_ns, request, self._changing(now, reply))
            case Discard():
                raise ControlError("Cannot discard: no trial of this evaluation is in hand.")
            case _:
                return False
        return True

    def _serve_after(self, now: Evaluation, request: Request, reply: Reply, now_ns: int) -> bool:
        """The result is still on the page, and the operator's last presses may still be coming."""

        def closed(result: Any) -> None:
            self._now = None if self._now is now else self._now
            reply.send(result)

        match request:
            case Open() if now.is_stranded or not now.is_away:
                self._session.edit(now_ns, request, Reply(on_result=closed, on_refusal=reply.refuse))
                return True
            case Start() | Set() | Open() | Discard() | Undo() if now.is_away:
                fix = "Open another." if now.is_stranded else "It is leaving it, so try again."
                raise ControlError(f"Cannot {request.command} in an evaluation's dataset. {fix}")
            case Undo(episode=None):
                raise ControlError("Cannot undo: the evaluation is over. Close its result first.")
        return False

    def _notice_loss(self, now_ns: int) -> None:
        if self._now and not self._now.is_over and self._runner and self._runner.is_lost(now_ns):
            self._now.end(now_ns, [_STOPPED])
            self._notices.post("warning", "The evaluation has stopped, since its command has ended")

    def advance(self, now_ns: int) -> None:
        self._notice_loss(now_ns)
        if not (now := self._now) or not now.is_over:
            return
        if not now.is_away and self._session.episode:  # somebody has gone on to other work
            self._now = None
        elif now.is_away and not (now.is_stranded or self._is_opening or self._session.episode):
            self._go_back(now)

    def _go_back(self, now: Evaluation) -> None:
        def back(_: Any) -> None:
            now.is_away = self._is_opening = False
            self._concluded.send({})

        def refused(why: str) -> None:
            now.is_stranded, self._is_opening = True, False
            self._notices.post("fault", text := f"The recorder could not go back to {now.given.home}. {why}")
            now.remarks = [text, *now.remarks]
            self._concluded.refuse(text)

        with contextlib.suppress(ControlError):  # the disk is busy, and the next turn tries again
            self._session.require_room("open")
            self._is_opening = True
            self._session.come_back(now.given.home, Reply(on_result=back, on_refusal=refused))

    def status(self, now_ns: int) -> dict[str, Any]:
        if (now := self._now) is None:
            return {"evaluation": None}
        episode = self._session.episode if self._session.is_in(State.RECORDING) else None
        status = {"evaluation": now.status(now_ns, (now_ns - episode.start_ns) / 1e9 if episode else None)}
        return status if now.is_over else {**status, "task": now.given.task}


def _said(act: Act) -> str:
    return {"go_on": "go on", "success": "judge", "failure": "judge"}.get(act, act)
