"""Random orders of every command that touches a label, over three copies and two archives.

The model knows only which edits each place has heard of, and what each edit's author had heard.
"""

import contextlib
import itertools
import os
import shutil
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from recorder.archive.pulling import pull_dataset
from recorder.archive.read.catalog import find_archive
from recorder.archive.read.paths import open_archive
from recorder.archive.syncing import sync_dataset
from recorder.curate.merge import merge_datasets
from recorder.curate.pruning import carry_out, choose
from recorder.schema.episodes.selection import Selection
from recorder.store import ReplayBuffer
from recorder.store.buffer import view_of
from recorder.store.check.repair import repair_dataset
from recorder.store.check.verify import verify_dataset
from recorder.store.format.fs import FileSystem
from recorder.store.format.header import ArraySpec
from recorder.store.format.layout import Layout
from recorder.store.labels.editing import update_label
from recorder.store.write.writer import DatasetWriter
from tests.store import samples as s

LAYOUT = Layout(30, (ArraySpec("action", (2,), "float32"), ArraySpec("stage", (), "int64")), chunk_bytes=32)
COPIES, ARCHIVES = ("a", "b", "c"), ("x", "y")
copies, archives, picks = st.sampled_from(COPIES), st.sampled_from(ARCHIVES), st.integers(0, 5)
kills = st.none() | st.integers(0, 12) | st.integers(0, 120)
changes = st.sampled_from(
    [
        *(("outcome", each) for each in ("failure", "success", None)),
        *(("excluded", each) for each in (True, False)),
        *(("task", each) for each in ("pull", "lift")),
        ("marks", [1]),
    ]
)


class Killed(BaseException):
    """Nothing can be written after it, so no clean-up runs either."""


class Said(NamedTuple):
    episode: str
    field: str
    value: object
    heard: frozenset  # the ids of the edits that its author knew


class Lab(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None))
        self.said, self.recorded, self.backups, self.numbers = {}, set(), {}, itertools.count()

    def path(self, place):
        return self.folder / place

    def has_begun(self, place):
        return place in COPIES or bool((found := find_archive(self.path(place))) and found.layouts)

    def heard(self, place):
        """By id, the edits that a place has."""
        if not self.has_begun(place):
            return {}
        histories = view_of(ReplayBuffer(self.path(place))).histories()
        return {edit.id: (episode, edit) for episode, edits in histories.items() for edit in edits}

    def ids(self, place):
        return ReplayBuffer(self.path(place)).episode_ids if self.has_begun(place) else []

    def held(self, place):
        """Every episode that a command can get back from there."""
        if place in ARCHIVES:
            return set(open_archive(self.path(place)).edits) if self.has_begun(place) else set()
        return {*self.ids(place), *(each.name for each in self.path(place).glob("trash/*"))}

    def pick(self, place, number):
        return ids[number % len(ids)] if (ids := self.ids(place)) else None

    def wanted(self, episode, heard):
        """The outcome, the exclusion, the task and the marks."""
        found = {}
        for field in ("outcome", "excluded", "discarded", "task", "marks"):
            own = {i: e for i, e in self.said.items() if i in heard and e[:2] == (episode, field)}
            values = [e.value for i, e in own.items() if not any(i in other.heard for other in own.values())]
            found[field] = next((v for v in values if v in ("failure", True)), values[-1] if values else None)
        is_out = bool(found["excluded"] or found["discarded"])
        return found["outcome"], is_out, found["task"] or "push", found["marks"]

    def check(self, place):
        heard = self.heard(place)
        for each in ReplayBuffer(self.path(place)).episodes if self.has_begun(place) else ():
            if not each.damage:
                assert (each.outcome, each.excluded, each.task, each.marks) == self.wanted(each.id, heard)
            assert each.excluded or not each.damage

    def do(self, place, work, kill=None, *, says=(), may_lose=(), also=()):
        """Run a command, and learn what it said. `says` is what it is allowed to, and must unless killed."""
        before = {each: self.heard(each) for each in (place, *also)}
        with killing(kill) as was_killed:
            work()
        if was_killed:
            repair_dataset(self.path(place))
        after = self.heard(place)
        new = {i: pair for i, pair in after.items() if i not in self.said}
        for edit_id, (episode, edit) in sorted(new.items(), key=lambda item: item[1][1].unix_s):
            heard = frozenset(before[place]) | (self.said.keys() & new.keys())
            self.said[edit_id] = Said(episode, edit.field, edit.value, heard)
        said = [self.said[i][1:3] for i in new]
        assert all(each in says or each == ("discarded", False) for each in said)
        assert was_killed or all(each in said for each in says)
        for each in before:
            assert before[each].keys() <= self.heard(each).keys()
            self.check(each)
        self.recorded |= self.held(place)
        gone = self.recorded - set().union(*map(self.held, (*COPIES, *ARCHIVES)))
        assert gone <= set(may_lose)
        self.recorded -= gone

    def writing(self, place, work):
        with DatasetWriter(self.path(place), LAYOUT) as writer:
            work(writer)

    @initialize(is_shared=st.booleans())
    def begin(self, is_shared):
        for place in COPIES:
            self.writing(place, lambda _: None)
        for outcome in ("success", "failure"):
            self.record("a", outcome, None)
        if is_shared:
            self.sync("a", "x", None)
            self.back_up("x")
            for place in "bc":
                self.pull(place, "x", None)

    @rule(place=copies, outcome=st.sampled_from(["success", "failure"]), kill=kills)
    def record(self, place, outcome, kill):
        def take(writer):
            s.begin(writer, f"20260101T000000-{(number := next(self.numbers)):06}-0000")
            for step in range(3):
                writer.append({"action": [number, step], "stage": 0}, {})
            s.finish(writer, outcome=outcome)

        self.do(place, lambda: self.writing(place, take), kill, says=[("outcome", outcome)])

    @rule(place=copies, number=picks, change=changes, kill=kills)
    def label(self, place, number, change, kill):
        if episode := self.pick(place, number):
            self.do(
                place, lambda: update_label(self.path(place), episode, **dict([change])), kill, says=[change]
            )

    @rule(place=copies, number=st.integers(0, 1), change=changes, archive=archives)
    def label_and_sync(self, place, number, change, archive):
        self.label(place, number, change, None)
        self.sync(place, archive, None)

    @rule(place=copies, kill=kills)
    def discard(self, place, kill):
        if last := self.pick(place, -1):
            work = lambda writer: writer.drop_last(last)  # noqa: E731
            self.do(place, lambda: self.writing(place, work), kill, says=[("discarded", True)])

    @rule(place=copies, kill=kills)
    def undo(self, place, kill):
        if list(self.path(place).glob("trash/*/steps")):
            self.do(place, lambda: self.writing(place, DatasetWriter.undo), kill, says=[("discarded", False)])

    @rule(place=copies, kill=kills)
    def prune(self, place, kill):
        chosen = choose(str(self.path(place)), [], excluded=True, trash=True)
        self.do(place, lambda: carry_out(chosen), kill, may_lose=itertools.chain(*chosen.ids()))

    @rule(place=copies, archive=archives, kill=kills)
    def sync(self, place, archive, kill):
        work = lambda: sync_dataset(self.path(place), self.path(archive), in_background=True)  # noqa: E731
        self.do(place, work, kill, also=[archive])

    @rule(place=copies, archive=archives, kill=kills)
    def free(self, place, archive, kill):
        def work():
            done = sync_dataset(self.path(place), self.path(archive), check=True, in_background=True)
            carry_out(choose(str(self.path(place)), done.freeable, excluded=False, trash=False))

        before = self.ids(place)
        self.do(place, work, kill, also=[archive])
        assert {*before} - {*self.ids(place)} <= {*self.ids(archive)}

    @rule(place=copies, archive=archives, kill=kills)
    def pull(self, place, archive, kill):
        if self.has_begun(archive):
            self.do(
                place, lambda: pull_dataset(self.path(archive), self.path(place), Selection(all=True)), kill
            )

    @rule(place=copies, other=st.sampled_from(COPIES + ARCHIVES))
    def merge(self, place, other):
        """The result takes the first source's place, and that one's trash is thrown away."""

        def work():
            merge_datasets([self.path(place), self.path(other)], self.path("new"), quiet=True, workers=1)
            shutil.rmtree(self.path(place))
            self.path("new").rename(self.path(place))

        if self.ids(place) and self.has_begun(other):
            theirs = self.heard(other)
            self.do(place, work, may_lose=self.held(place) - {*self.ids(place)})
            assert theirs.keys() <= self.heard(place).keys()

    @rule(place=copies, number=picks, folder=st.sampled_from(["labels", "history"]), is_cut=st.booleans())
    def lose_a_label_file(self, place, number, folder, is_cut):
        if episode := self.pick(place, number):
            file = self.path(place) / folder / f"{episode}.json"
            file.write_bytes(b"") if is_cut else file.unlink()
            self.check(place)
            assert verify_dataset(self.path(place)).problems
            self.do(place, lambda: repair_dataset(self.path(place)))

    @rule(archive=archives, pattern=st.sampled_from(["*/labels/*/*.json", "*/episodes/*.edit"]), number=picks)
    def lose_an_edit_file(self, archive, pattern, number):
        before, top = self.heard(archive), self.path(archive)
        if files := sorted(top.glob(pattern)):
            edit_id = (file := files[number % len(files)]).stem[-16:]
            if len(list(top.rglob(f"*{edit_id}.*"))) == 2:
                file.unlink()
        assert self.heard(archive) == before

    @rule(place=copies)
    def lose_the_receipts(self, place):
        shutil.rmtree(self.path(place) / ".writer/receipts", ignore_errors=True)

    @rule(place=st.sampled_from(COPIES + ARCHIVES))
    def back_up(self, place):
        if self.has_begun(place):
            self.backups[place] = shutil.copytree(self.path(place), self.path(f"backup-{next(self.numbers)}"))

    @rule(number=picks)
    def restore_a_backup(self, number):
        """What only that place knew is lost by the user's own hand."""
        if self.backups:
            place = sorted(self.backups)[number % len(self.backups)]
            shutil.rmtree(self.path(place))
            shutil.copytree(self.backups[place], self.path(place))
            self.recorded = set().union(*map(self.held, (*COPIES, *ARCHIVES)))

    def everyone_syncs(self):
        heard = set().union(*map(self.heard, (*COPIES, *ARCHIVES)))
        for place in COPIES * 3:  # the first may have nothing to send until the others have made the archives
            for archive in (*ARCHIVES, ARCHIVES[0]):
                assert not sync_dataset(self.path(place), self.path(archive), in_background=True).problems
                if self.has_begun(archive):
                    pull_dataset(self.path(archive), self.path(place), Selection(all=True))
        for place in (*COPIES, *ARCHIVES):
            if self.has_begun(place):
                assert place in ARCHIVES or not verify_dataset(self.path(place)).problems
                for each in ReplayBuffer(self.path(place)).episodes:
                    assert {edit.id for edit in each.edits} == {
                        i for i in heard if self.said[i][0] == each.id
                    }
                self.check(place)
        assert self.ids("x") == self.ids("y") and {*self.ids("x")} <= {*self.ids("a")} & {*self.ids("c")}

    def teardown(self):
        try:
            self.everyone_syncs()
        finally:
            shutil.rmtree(self.folder)


@contextlib.contextmanager
def killing(operation):
    """Yields a list that has an item once the kill has come."""
    was_killed, counts, (at, write) = [], itertools.count(), (FileSystem._at, FileSystem.write)

    def counted(method):
        def call(*arguments):
            if operation is not None and next(counts) >= operation:
                was_killed.append(True)
                raise Killed
            return method(*arguments)

        return call

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(Killed):
        patch.setattr(FileSystem, "_at", counted(at))
        patch.setattr(FileSystem, "write", counted(write))
        yield was_killed


@pytest.mark.timeout(600)
@pytest.mark.parametrize("examples", [6, pytest.param(60, marks=pytest.mark.slow)])
def test_no_order_loses_an_edit_or_a_last_copy_and_all_agree_in_the_end(examples, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # Hypothesis keeps files where it runs
    chosen = settings(
        max_examples=examples,
        stateful_step_count=25,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],  # to shrink a failure would take many minutes
        suppress_health_check=list(HealthCheck),
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        run_state_machine_as_test(Lab, settings=chosen)
