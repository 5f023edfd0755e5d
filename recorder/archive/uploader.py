"""The process in which a daemon syncs. It prints its state as lines of JSON."""

import contextlib
import json
import os
import threading
import time
import traceback
from collections import deque

from recorder.archive.receipts import waiting
from recorder.archive.syncing import Meter, sync_dataset
from recorder.schema.errors import UserError
from recorder.store.format.paths import DatasetPaths

_LOOK_S, _LONGEST_RETRY_S, _FULL_LOOK_S = 0.5, 30, 600
_STALLED_S = 300


def _stamp(*folders: str) -> list[int]:
    """A record or a label is always replaced, never rewritten, so its folder's time changes with it."""
    stamp = []
    for folder in folders:
        with contextlib.suppress(OSError):
            stamp.append(os.stat(folder).st_mtime_ns)
    return stamp


class Uploader:
    """Sends on one thread and reports on another, so that a silent archive does not hide what is waiting."""

    def __init__(self, location: str, max_mb_per_s: float, datasets: list[str]) -> None:
        self._location, self._meter = location, Meter(max_mb_per_s)
        self._datasets = [DatasetPaths(each) for each in datasets]
        self._error, self._problems = "", dict[str, str]()
        self._notes: deque[str] = deque(maxlen=20)
        self._busy_since_s: float | None = None

    def _present(self) -> list[DatasetPaths]:
        return [paths for paths in self._datasets if os.path.exists(paths.store)]

    def _changes(self) -> list[int]:
        return _stamp(*(f for p in self._datasets for f in (p.episodes, p.labels, p.history)))

    def _send_all(self, only_news: bool) -> None:
        errors = []
        for paths in self._present():
            try:
                done = sync_dataset(
                    paths.root,
                    self._location,
                    meter=self._meter,
                    in_background=True,
                    only_news=only_news,
                    passed_over=self._problems,
                )
                self._problems = self._problems | done.problems
                self._notes.extend(done.notes)
            except UserError as error:
                errors.append(str(error))
        self._error = errors[0] if errors else ""

    def send_forever(self) -> None:
        seen, due_s, full_s, retry_s = None, 0.0, 0.0, 1.0
        while True:
            changes, now_s = self._changes(), time.monotonic()
            if now_s >= due_s or (changes != seen and not self._error):
                if is_full := now_s >= full_s:  # damage may have been repaired, or the archive restored
                    self._problems, full_s = {}, now_s + _FULL_LOOK_S
                seen, self._busy_since_s = changes, now_s
                self._send_all(only_news=not is_full)
                self._busy_since_s = None
                retry_s = min(2 * retry_s, _LONGEST_RETRY_S) if self._error else 0.5
                due_s = time.monotonic() + (retry_s if self._error else _FULL_LOOK_S)
            time.sleep(_LOOK_S)

    def report_forever(self) -> None:
        seen, counts, sent_bytes, moved_s = None, [(0, 0)], 0, 0.0
        while True:
            began_s = time.monotonic()
            if (changes := self._changes() + _stamp(*(paths.receipts for paths in self._datasets))) != seen:
                with contextlib.suppress(UserError):  # the sender says why
                    counts, seen = [waiting(paths, self._location) for paths in self._present()], changes
            if self._meter.total_bytes != sent_bytes:
                sent_bytes, moved_s = self._meter.total_bytes, began_s
            since_s = self._busy_since_s
            is_stalled = since_s is not None and began_s - max(since_s, moved_s) > _STALLED_S
            problems = (f"Episode {i} is not up to date there: {why}" for i, why in self._problems.items())
            notes = [self._notes.popleft() for _ in range(len(self._notes))]
            state = {
                "waiting_episodes": sum(episodes for episodes, _ in counts),
                "waiting_edits": sum(edits for _, edits in counts),
                "error": f"{self._location} does not answer."
                if is_stalled
                else self._error or next(problems, ""),
            }
            print(json.dumps(state | {"notes": notes}), flush=True)
            time.sleep(max(_LOOK_S, 10 * (time.monotonic() - began_s)))


def upload(location: str, max_mb_per_s: float, datasets: list[str]) -> None:
    uploader = Uploader(location, max_mb_per_s, datasets)

    def send() -> None:
        try:
            uploader.send_forever()
        finally:
            traceback.print_exc()
            os._exit(1)

    threading.Thread(target=send, daemon=True).start()
    with contextlib.suppress(BrokenPipeError):
        uploader.report_forever()
    os._exit(0)
