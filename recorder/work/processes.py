"""Workers on this machine, in a pool that loky keeps."""

import os
import signal
import sys
import tempfile
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import loky

from recorder.child import ONE_THREAD, on_parent_death
from recorder.work.jobs import ATTEMPTS, Job, WorkersFailed, run_item


def _follow(parent: int) -> None:
    """A worker that outlived a killed export would write into the next one's folder."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which ends them
    if sys.platform == "linux":
        on_parent_death(signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


class Processes:
    """They start with the first job and serve the later ones too, as starting takes about a second."""

    def __init__(self, count: int) -> None:
        self._count, self._executor = count, None

    def _submit(self, path: str, index: int) -> "Future[Any]":
        executor = self._executor = self._executor or loky.ProcessPoolExecutor(
            self._count, initializer=_follow, initargs=(os.getpid(),), env=ONE_THREAD
        )
        future: Future[Any] = executor.submit(run_item, path, Path(path).read_bytes, index)
        return future

    def results(self, job: Job) -> Iterator[Any]:
        pending: deque[Future[Any]] = deque()
        done, losses, total = 0, 0, len(job.items)
        with tempfile.NamedTemporaryFile(prefix="recorder-job-") as file:
            file.write(job.packed())
            file.flush()
            try:
                while done < total:
                    try:
                        while len(pending) < min(4 * self._count, total - done):
                            pending.append(self._submit(file.name, done + len(pending)))
                        result = pending[0].result()
                    except loky.process_executor.TerminatedWorkerError:
                        self.close()
                        pending.clear()
                        if (losses := losses + 1) == ATTEMPTS:
                            raise WorkersFailed(
                                f"A worker was killed {ATTEMPTS} times at one episode.",
                                fix="If memory is short, give fewer --workers.",
                            ) from None
                        continue
                    pending.popleft()
                    done, losses = done + 1, 0
                    yield result
            finally:
                if pending:
                    self.close()

    def close(self) -> None:
        if self._executor:
            self._executor.shutdown(kill_workers=True)
        self._executor = None
