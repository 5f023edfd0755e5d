"""What a worker is given, and what it does with it. It is the same for a process and for Ray."""

import os
import socket
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import cloudpickle

from recorder import __version__
from recorder.schema.errors import DatasetError

ATTEMPTS = 4  # for an episode whose worker is lost


class WorkersFailed(DatasetError):
    """The workers cannot be used, which is no fault of the data."""


@dataclass(frozen=True)
class Job:
    """A function and all its items. It travels to each worker once, and a task names only an index."""

    function: Callable[[Any], Any]
    items: Sequence[Any]
    folder: str | None  # which every worker must see

    def packed(self) -> bytes:
        # The version is read first, since another release may be unable to unpack the rest.
        return bytes(cloudpickle.dumps((__version__, self.folder, cloudpickle.dumps(self))))


class Pool(Protocol):
    def results(self, job: Job) -> Iterator[Any]:
        """In order. No worker is still busy with the job once this has ended, however it ends."""

    def close(self) -> None: ...


_latest: dict[str, Job] = {}


def run_item(name: str, fetch: Callable[[], bytes], index: int) -> Any:
    """In a worker. It keeps the job, and with it the job's open datasets."""
    if name not in _latest:
        _latest.clear()
        version, folder, job = cloudpickle.loads(fetch())
        if version != __version__:
            raise WorkersFailed(
                f"{socket.gethostname()} has robot-recorder {__version__}, and this machine has {version}.",
                fix="Install the same version on every node.",
            )
        if folder and not os.path.isdir(folder):
            raise WorkersFailed(
                f"The worker on {socket.gethostname()} cannot see {os.path.dirname(folder)}.",
                fix="Give an --out on storage that every node has mounted at the same path.",
            )
        _latest[name] = cloudpickle.loads(job)
    return _latest[name].function(_latest[name].items[index])
