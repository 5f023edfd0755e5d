"""The requests that concern the dataset and its finished episodes, and what the operator has set for it."""

import os
from typing import Any

import msgspec

from recorder.bus.control import ControlError
from recorder.daemon.control.requests import Open, Prune, Relabel, Set, Start, Undo
from recorder.daemon.control.server import Reply
from recorder.daemon.episode.dataset_watch import DatasetWatch
from recorder.daemon.episode.description import Description, description_of
from recorder.daemon.episode.pending_changes import PendingChanges
from recorder.daemon.notices import Notices
from recorder.rig.file import DatasetSettings
from recorder.schema.episodes import Episode
from recorder.schema.episodes.labels import Outcome
from recorder.schema.words import tidy

Verdict = dict[str, Any]


def verdict_of(episode: Episode) -> Verdict:
    fields = ("id", "status", "outcome", "reason", "cause", "steps", "warnings", "sync_s")
    return {name: getattr(episode, name) for name in fields} | {
        "saved": episode.steps > 0,
        "bad_actions": bool(episode.counts.get("bad_actions")),
    }


class DatasetRequests:
    """Discards, brings back, labels and deletes episodes, and moves the recorder to another dataset.

    `last` is the verdict on the last episode that this daemon recorded into the dataset. `in_hand` is that
    of the one which Discard and Undo concern: it outlasts a restart, and follows an undo.
    """

    def __init__(self, settings: DatasetSettings, dataset: DatasetWatch, notices: Notices) -> None:
        self._dataset, self._disk, self._notices = dataset, dataset.disk, notices
        self.pending = PendingChanges(self._disk.moves_by_copying)
        self.description = description_of(str(self._disk.path), settings)
        self._kept = self._disk.path, self.description
        self.last: Verdict | None = None
        self.in_hand = self._found()
        self._is_put_down = False  # no episode is in hand, although the dataset has a latest one
        self._prune: Prune | None = None  # the parts so far

    def _found(self) -> Verdict | None:
        episode, discarded = self._disk.found_latest
        return verdict_of(episode) | {"discarded": discarded} if episode else None

    def ended(self, verdict: Verdict) -> None:
        self.last = self.in_hand = verdict
        self._is_put_down = False

    def as_labelled(self, verdict: Verdict | None) -> Verdict | None:
        """With its label as that is now, since Review and the commands change labels without the daemon."""
        label = self._disk.tally.labels.get(verdict["id"]) if verdict else None
        return verdict | label._asdict() if verdict and label else verdict

    def describe(self, request: Set, reply: Reply, episode_id: str | None = None) -> None:
        """Set what later episodes are stored with, and `episode_id` too."""
        changes = {
            name: tidy(text) for name in Description._fields if (text := getattr(request, name)) is not None
        }
        self.description = given = self.description._replace(**changes)
        if episode_id and changes:
            self.pending.add("set", self._disk.label(episode_id, **changes), reply, lambda _: given._asdict())
        else:
            reply.send(given._asdict())  # it holds from now on, whatever the disk does
        if changes and self._kept != (kept := (self._disk.path, given)):
            self._kept = kept
            self.pending.add(
                "keep the task for a restart", self._disk.keep(given), Reply(on_refusal=self._warn)
            )

    def description_for(self, request: Start) -> Description:
        """A policy's episode is nobody's work. A named one's task is not left for the next person either."""
        if not request.policy:
            self.describe(Set(request.task, request.operator), Reply())
        task = self.description.task if request.task is None else tidy(request.task)
        return Description(task, self.description.operator if request.policy is None else "")

    def was_cut_short(self, episode_id: str | None) -> bool:
        """Whether this is the last episode, and it was saved as faulted or interrupted."""
        last = self.last or {}
        is_stored = last.get("id") == episode_id and last.get("saved") and not last.get("discarded")
        return bool(is_stored and last["status"] != "complete")

    def give_outcome(self, outcome: Outcome, reply: Reply) -> None:
        """Label the last episode, and reply with its verdict."""
        verdict = self.last or {}

        def done(_: object) -> Verdict:
            verdict["outcome"] = outcome
            return verdict

        self.pending.add("label", self._disk.label(verdict["id"], outcome=outcome), reply, done)

    def _warn(self, text: str) -> None:
        self._notices.post("warning", text)

    def label(self, request: Relabel, reply: Reply) -> None:
        self.pending.add("label", self._disk.label(request.episode or "", outcome=request.outcome), reply)

    def discard(self, episode_id: str | None, reply: Reply) -> None:
        def done(episode: Episode | None) -> dict[str, Any]:
            self._notices.post("info", f"Discarded episode {episode.id}" if episode else "Nothing to discard")
            return self._moved(episode, discarded=True) if episode else {"id": None}

        if self._is_put_down and episode_id is None:
            return reply.send(done(None))
        self.pending.add("discard", self._disk.discard(episode_id), reply, done)

    def undo(self, request: Undo, reply: Reply) -> None:
        def done(episode: Episode) -> dict[str, Any]:
            self._notices.post("info", f"Brought back episode {episode.id}")
            for why in self._disk.passed_over:
                self._warn(f"A damaged episode stays in the trash: {why}")
            return self._moved(episode, discarded=False)

        self.pending.add("undo", self._disk.undo(request.episode), reply, done)

    def _moved(self, episode: Episode, *, discarded: bool) -> dict[str, Any]:
        if self.last and self.last["id"] == episode.id:
            self.last["discarded"] = discarded
        self._is_put_down = False
        self.in_hand = verdict_of(episode) | {"discarded": discarded, "brought_back": not discarded}
        return {"id": episode.id, "steps": episode.steps}

    def _is_open(self, path: str) -> bool:
        return os.path.realpath(path) == os.path.realpath(self._disk.path)

    def open(self, request: Open, reply: Reply, *, is_visit: bool = False) -> None:
        """The operator stays the same person. The task is the one given, or that dataset's own."""
        if not os.path.isabs(request.path) or "\0" in request.path:
            raise ControlError(f"Cannot open {request.path!r}: give the folder's whole path, from `/`.")

        def described(task: str) -> dict[str, Any]:
            self.describe(
                Set(task if request.task is None else request.task, self.description.operator), Reply()
            )
            return {
                "dataset": str(self._disk.path),
                "n_episodes": self._disk.n_episodes,
            } | self.description._asdict()

        def done(found: Description) -> dict[str, Any]:
            self.last, self.in_hand, self._is_put_down = None, self._found(), False
            self._notices.post("info", f"Recording into {self._disk.path}")
            self._dataset.tell_of_recovery()
            return described(found.task)

        if self._is_open(request.path) and not self._disk.trouble:
            reply.send(described(self.description.task))
        else:
            opening = self._disk.open(os.path.normpath(request.path), new=request.new, is_visit=is_visit)
            self.pending.add("open", opening, reply, done)

    def come_back(self, path: str, reply: Reply) -> None:
        """After an evaluation. A late Discard was meant for a trial, so it must find no demonstration."""

        def put_down(result: Any) -> None:
            self.last, self.in_hand, self._is_put_down = None, None, True
            reply.send(result)

        try:
            self.open(Open(path), Reply(on_result=put_down, on_refusal=reply.refuse))
        except ControlError as error:
            reply.refuse(str(error))

    def prune(self, request: Prune, reply: Reply) -> None:
        if not self._is_open(request.path):
            raise ControlError(f"Cannot prune: the recorder has moved to {self._disk.path}. Run it again.")

        before, self._prune = self._prune, None
        if before and before.order == request.order:
            episodes, trashed = before.episodes + request.episodes, before.trashed + request.trashed
            request = msgspec.structs.replace(request, episodes=episodes, trashed=trashed)
        elif request.first:
            raise ControlError("Nothing was deleted: another prune or a restart came between. Run it again.")
        if len(request.episodes) + len(request.trashed) < request.total:
            self._prune = request
            return reply.send({})

        def done(_: None) -> dict[str, Any]:
            if self.in_hand and self.in_hand["id"] in (*request.episodes, *request.trashed):
                self.last = self.in_hand = None
            self._notices.post("info", f"Episodes deleted: {len(request.episodes) + len(request.trashed)}")
            return {}

        self.pending.add(
            "prune", self._disk.prune(request.episodes, request.trashed, request.seen), reply, done
        )
