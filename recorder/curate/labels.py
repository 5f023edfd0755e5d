"""Change the labels of several episodes, or of none if any id is wrong."""

import difflib
import os
import shlex
from collections.abc import Iterable

from recorder.archive.read.catalog import find_archive
from recorder.curate.corrections import Corrector
from recorder.schema.words import tidy
from recorder.store import DatasetError, ReplayBuffer
from recorder.store.format.paths import MAX_ID_LENGTH, DatasetPaths
from recorder.store.format.records import recorded_ids

_MAX_EXPLAINED = 5


def relabel(path: str | os.PathLike[str], ids: Iterable[str], **changes: object) -> dict[str, bool]:
    """Set fields of the labels, durably. Returns, by id, whether its label changed."""
    buffer, paths = labelled_dataset(path)
    ids = known_ids(buffer, ids, recorded_ids(paths))
    corrected = Corrector(path).correct(ids, changes, moves_names=True)
    return {episode_id: each.old != each.new for episode_id, each in corrected.items()}


def ids_of_task(path: str | os.PathLike[str], task: str) -> list[str]:
    episodes = [each for each in labelled_dataset(path)[0].episodes if not each.damage]
    if not (ids := [each.id for each in episodes if (each.task or "") == tidy(task)]):
        near = difflib.get_close_matches(task, {each.task or "" for each in episodes}, n=1, cutoff=0)
        raise DatasetError(
            f"No episode has the task {task!r}.", fix=f"Did you mean {near[0]!r}?" if near else ""
        )
    return ids


def parse_marks(text: str) -> list[int] | None:
    """None stands for the recorded ones."""
    words = text.lower().replace(",", " ").split()
    if words in (["none"], ["recorded"]):
        return [] if words == ["none"] else None
    if not words or not all(word.isdecimal() and len(word) < 12 for word in words):
        raise DatasetError(f"--marks is steps such as 40,95, or none, or recorded; not {text!r}.")
    return sorted(map(int, words))


def labelled_dataset(path: str | os.PathLike[str]) -> tuple[ReplayBuffer, DatasetPaths]:
    buffer = ReplayBuffer(path)
    if not buffer.is_native and find_archive(path):
        fix = "`recorder pull` makes a dataset of it, and `recorder sync` sends that dataset's edits back."
        raise DatasetError(f"{buffer.path} is an archive, which is not changed in place.", fix=fix)
    if not buffer.is_native:
        rate = "" if buffer.rate_hz else " --source-rate-hz HZ"
        raise DatasetError(
            f"{buffer.path} is not a robot-recorder dataset's folder, so it has nowhere to keep labels, "
            "and no episode can be changed. "
            f"Convert it first: recorder export {shlex.quote(str(buffer.path))} --format zarr --all{rate} "
            "--out NEW"
        )
    return buffer, DatasetPaths(path)


def known_ids(buffer: ReplayBuffer, given: Iterable[str], known: set[str]) -> list[str]:
    """Each once. One that is wrong is refused, with the nearest that is right."""
    paths, ids = DatasetPaths(buffer.path), list(dict.fromkeys(map(str.strip, given)))  # from a CRLF file too
    if unknown := [episode_id for episode_id in ids if episode_id not in known]:
        shown = unknown[:_MAX_EXPLAINED]
        lines = [f"  - {wrong[: 2 * MAX_ID_LENGTH]!r}{_hint(buffer, paths, wrong, known)}" for wrong in shown]
        if more := len(unknown) - len(lines):
            lines.append(f"  - and {more} more")
        advice = "Nothing was changed. `recorder inspect` lists its ids."
        raise DatasetError("\n".join([f"{paths.root} has no episode", *lines, advice]))
    return ids


def _hint(buffer: ReplayBuffer, paths: DatasetPaths, wrong: str, known: set[str]) -> str:
    if not 0 < len(wrong) <= 2 * MAX_ID_LENGTH:
        return ""
    if wrong in paths.children(paths.trash):
        return ": it was discarded. `recorder undo` brings back the last discarded episode."
    if wrong.isdecimal() and int(wrong) < buffer.n_episodes:
        return f": give ids, as places change. Counting from 0, that one is {buffer.episode_ids[int(wrong)]}."
    holding = [episode_id for episode_id in known if wrong.lower() in episode_id.lower()]
    nearest = holding if len(holding) == 1 else difflib.get_close_matches(wrong, known, n=1)
    return f": did you mean {nearest[0]}?" if nearest else ""
