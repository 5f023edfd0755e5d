"""Workers on a Ray cluster that is already running. Ray places the tasks, and redoes those that are lost."""

import contextlib
import logging
import os
import socket
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from recorder.work.jobs import ATTEMPTS, Job, WorkersFailed, run_item

_CONNECT_S, _LOOK_S, _CANCEL_S = 5, 10, 60
NO_WORKERS_S = 600  # long enough for a cluster that scales up from none
_START = (
    "Start a cluster with `ray start`. On one of its nodes, give `auto` or its head's HOST:PORT. "
    "On any other machine, give ray://HOST:10001."
)
# A head forks a server for each ray:// client, and gRPC's handlers for forks now and then crash that child.
_NO_SERVER = "Starting Ray client server failed"
_WITHOUT_FORK_HANDLERS = (
    "gRPC crashes it now and then, unless the head was started with GRPC_ENABLE_FORK_SUPPORT=0, so run this "
    "again or restart the head that way. For other causes, see ray_client_server*.err in the head's logs."
)
_PROCESSES = Path("/proc")


def _require_listening(address: str) -> None:
    """Ray would try for many minutes, and for some addresses it would start a cluster of its own."""
    try:
        parts = urlsplit(address if address.startswith("ray://") else f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError(address)
        socket.create_connection((parts.hostname, parts.port), _CONNECT_S).close()
    except ValueError:
        raise WorkersFailed(f"{address!r} is not the address of a Ray cluster.", fix=_START) from None
    except OSError as error:
        raise WorkersFailed(f"No Ray cluster answers at {address}: {error}.", fix=_START) from error


def _require_node(address: str) -> None:
    """Without a raylet on this machine, Ray would wait a minute for one, and then blame the cluster."""
    for name in _PROCESSES.glob("[0-9]*/comm"):
        with contextlib.suppress(OSError):
            if name.read_bytes() == b"raylet\n":
                return
    host = "HOST" if address == "auto" else address.rpartition(":")[0]
    raise WorkersFailed(
        f"This machine is not a node of a Ray cluster, which --ray {address} needs.",
        fix=f"Give --ray ray://{host}:10001, which is the head's client port, or run this on a node.",
    )


def _run(name: str, stored: list[Any], index: int) -> Any:
    """The job is inside a list so that Ray fetches it only when it is asked for."""
    import ray

    return run_item(name, lambda: ray.get(stored[0]), index)


class Cluster:
    """A connection to Ray. One that the calling program already has is used, and left open."""

    def __init__(self, address: str) -> None:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        try:
            import ray
        except ImportError:
            raise WorkersFailed(
                "--ray needs Ray.", fix="In the checkout, run: pip install '.[ray]'"
            ) from None
        self._ray, self._is_ours = ray, not ray.is_initialized()
        if self._is_ours:
            if address == "auto":
                address = os.environ.get("RAY_ADDRESS") or address  # as Ray reads it
            if address != "auto":
                _require_listening(address)
            if not address.startswith("ray://"):
                _require_node(address)
            try:
                ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
            except (ConnectionError, RuntimeError, ValueError) as error:
                if _NO_SERVER in str(error):
                    what = f"The Ray head at {address} could not start a server for this client."
                    raise WorkersFailed(what, fix=_WITHOUT_FORK_HANDLERS) from error
                raise WorkersFailed(f"Cannot join Ray at {address}: {error}", fix=_START) from error
        self._task = ray.remote(num_cpus=1, max_retries=ATTEMPTS - 1, scheduling_strategy="SPREAD")(_run)

    def _cores(self) -> int:
        return int(self._ray.cluster_resources().get("CPU", 0))

    def results(self, job: Job) -> Iterator[Any]:
        ray, name, total = self._ray, os.urandom(8).hex(), len(job.items)
        stored, pending, ahead = [ray.put(job.packed())], deque[Any](), 8
        try:
            for done in range(total):
                if done % 64 == 0:  # nodes come and go
                    ahead = 4 * max(2, self._cores())
                while len(pending) < min(ahead, total - done):
                    pending.append(self._task.remote(name, stored, done + len(pending)))
                result = self._result(pending[0])
                pending.popleft()
                yield result
        finally:
            for task in pending:
                ray.cancel(task, force=True)
            if pending:
                ray.wait(list(pending), num_returns=len(pending), timeout=_CANCEL_S, fetch_local=False)

    def _result(self, task: Any) -> Any:
        errors, seen_s = self._ray.exceptions, time.monotonic()
        while True:
            try:
                return self._ray.get(task, timeout=_LOOK_S)
            except errors.GetTimeoutError:
                seen_s = time.monotonic() if self._cores() else seen_s
                if time.monotonic() - seen_s > NO_WORKERS_S:
                    what = f"The Ray cluster has had no CPU for {NO_WORKERS_S} s."
                    raise WorkersFailed(what, fix="Add a node, and run it again.") from None
            except errors.RayTaskError as error:
                if isinstance(error.cause, ImportError | RuntimeError):
                    fix = "Check that every node has this robot-recorder, with the same extras."
                    raise WorkersFailed(f"A Ray worker failed: {error.cause}", fix=fix) from error
                raise error.cause from error
            except errors.RayError as error:
                what = f"Ray could not finish an episode: {str(error).splitlines()[0]}"
                raise WorkersFailed(what, fix="See the cluster's logs, and run it again.") from error

    def close(self) -> None:
        if self._is_ours:
            self._ray.shutdown()
