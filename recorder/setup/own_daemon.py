"""A daemon that a command starts for itself, and that ends with it."""

import contextlib
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from recorder import child
from recorder.bus.control import ControlError, NoDaemon, call

_START_TIMEOUT_S = 60.0


@contextlib.contextmanager
def running_daemon(rig: Path, dataset: Path, folder: Path | None = None) -> Iterator[Path]:
    """By default it has a runtime folder of its own, so that it cannot be mistaken for a real rig's."""
    with tempfile.TemporaryDirectory(prefix="recorder-") as own, tempfile.TemporaryFile("w+") as log:
        folder = folder or Path(own)
        command = ["run", f"--config={rig}", f"--dataset={dataset}"]
        env = {"RECORDER_RUNTIME_DIR": str(folder)}
        # In the foreground, Ctrl-C stops its arms at once, whatever this process is doing.
        process = child.start("recorder.cli:main", command, place="foreground", env=env, stderr=log)

        def started() -> bool:
            if process.poll() is not None:
                log.seek(0)
                raise ControlError(f"The daemon did not start. Its log:\n{log.read().strip()}")
            with contextlib.suppress(NoDaemon):
                return call("status", folder)["state"] != "starting"
            return False

        try:
            wait(started, _START_TIMEOUT_S)
            yield folder
        finally:
            process.terminate()
            child.stop(process, 10)


def wait(condition: Callable[[], Any], timeout_s: float) -> bool:
    deadline_s = time.monotonic() + timeout_s
    while not condition():
        if time.monotonic() > deadline_s:
            return False
        time.sleep(0.05)
    return True
