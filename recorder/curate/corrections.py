"""Changes to labels from the Review page or the command line, checked against what is there."""

import contextlib
import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from recorder.schema.arrays import STAGE
from recorder.schema.episodes import with_tidy_names
from recorder.schema.episodes.labels import CORRECTIONS, Label, label_of
from recorder.schema.episodes.stages import empty_stages, marks_of, names_following, without_blank_end
from recorder.store import DatasetError, ReplayBuffer
from recorder.store.format.paths import DatasetPaths
from recorder.store.format.records import read_record
from recorder.store.labels.editing import history_and_steps, revise_labels
from recorder.store.read.marked_stages import MarkedStages

Fields = Mapping[str, Any]  # of a label, in which None takes a correction back
_OF_STAGES = ("marks", "stages")


class Corrected(NamedTuple):
    """An episode's label before, unless it was damaged, and after."""

    old: Label | None
    new: Label
    is_stale: bool  # it was not as the caller had seen it, and so was left alone


class Corrector:
    """Changes the labels of one of our datasets."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path, self._paths = path, DatasetPaths(path)
        self._recorded = functools.cache(self._read_recorded)

    def correct(
        self, ids: Sequence[str], change: Fields, seen: Fields | None = None, *, moves_names: bool = False
    ) -> dict[str, Corrected]:
        """`seen` has the values that the change was based on. An episode that has others is left alone.

        With `moves_names`, marks that come without names take the present names with them.
        """
        change, stale = with_tidy_names(dict(change)), set[str]()

        def changes_of(episode_id: str) -> Fields:
            history, steps = history_and_steps(self._paths, episode_id)
            label = label_of(history.edits, steps)
            if seen and self.values(episode_id, label, *seen) != _comparable(seen):
                # A request whose answer was lost comes again, and finds its own work.
                if any(label.values()[name] != value for name, value in change.items()):
                    stale.add(episode_id)
                return {}
            stale.discard(episode_id)
            past = [(edit.field, edit.value) for edit in history.edits]  # an undo may go back to any of them
            self._check(episode_id, label, {n: v for n, v in change.items() if (n, v) not in past})
            own = dict(change)
            if moves_names and "marks" in change and "stages" not in change:
                own |= self._moved_names(episode_id, label, change["marks"])
            return {n: msgspec.UNSET if v is None and n in CORRECTIONS else v for n, v in own.items()}

        labels = revise_labels(self._path, ids, changes_of)
        return {episode_id: Corrected(*pair, episode_id in stale) for episode_id, pair in labels.items()}

    def values(self, episode_id: str, label: Label, *names: str) -> dict[str, Any]:
        """These fields as a reader gets them: the label's, or else the recording's."""
        own = label.values()
        return _comparable(
            {
                n: self._recorded(episode_id, n) if own[n] is None and n in CORRECTIONS else own[n]
                for n in names
            }
        )

    def undoing(self, episode_id: str, done: Corrected) -> dict[str, Fields] | None:
        """The `change` and `seen` that take this back, unless somebody has changed the same again."""
        old, new = (done.old or done.new).values(), done.new.values()
        change = {name: value for name, value in old.items() if value != new[name] and name != "discarded"}
        names = {*change, *(_OF_STAGES if change.keys() & _OF_STAGES else ())}
        return (
            {"change": change, "seen": self.values(episode_id, done.new, *sorted(names))} if change else None
        )

    @functools.cached_property
    def _buffer(self) -> ReplayBuffer:
        return ReplayBuffer(self._path)

    def _read_recorded(self, episode_id: str, name: str) -> Any:
        if name != "marks":
            with contextlib.suppress(DatasetError):  # an episode with a damaged record can still be labelled
                return getattr(read_record(self._paths, episode_id), name)
            return None
        stages, ids = self._buffer.get(STAGE), self._buffer.episode_ids
        if not isinstance(stages, MarkedStages) or episode_id not in ids:
            return []
        return marks_of(stages.stored[self._buffer.get_episode_slice(ids.index(episode_id))])

    def _check(self, episode_id: str, label: Label, change: Fields) -> None:
        if change.get("task") == "":
            raise DatasetError("A task cannot be blank.", fix="Give its words, or leave it as it is.")
        if empty := empty_stages(change.get("marks") or []):
            # Two presses between one step and the next record a stage with no steps. That one may stay.
            present = self.values(episode_id, label, "marks")["marks"]
            if len(empty) > len(empty_stages(present)):
                raise DatasetError(
                    f"Stage {empty[0]} of {episode_id} would have no steps.",
                    fix="Give each mark a step of its own, after step 0.",
                )

    def _moved_names(self, episode_id: str, label: Label, marks: list[int] | None) -> Fields:
        old_marks, names = self.values(episode_id, label, "marks", "stages").values()
        if marks is None:  # a recorded mark that comes back has its recorded name
            marks, recorded = self._recorded(episode_id, "marks"), self._recorded(episode_id, "stages") or []
            moved = names_following(old_marks, names, marks, otherwise=recorded)
        else:
            moved = names_following(old_marks, names, marks)
        if moved is None:
            raise DatasetError(
                f"{episode_id} has the stages {', '.join(map(repr, names))} and the marks "
                f"{','.join(map(str, old_marks))}. It is not clear which name goes with which new mark.",
                fix="Name the stages too, with --stage for each.",
            )
        return {} if moved == names else {"stages": moved}


def _comparable(fields: Fields) -> dict[str, Any]:
    found = with_tidy_names(dict(fields))
    found |= {name: found[name] or "" for name in ("task", "operator") if name in found}
    return found | ({"stages": without_blank_end(found["stages"] or [])} if "stages" in found else {})
