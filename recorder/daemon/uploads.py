"""Keep the uploader running. All waiting is on a thread of its own, so the archive cannot hold up a take."""

import json
import logging
import subprocess
import threading
from typing import Any

from recorder import child
from recorder.rig.file import SyncSettings

log = logging.getLogger("recorder")
_RESTART_S, _MAX_DATASETS = 1.0, 16


class Uploads:
    """Syncs the dataset that is open, and those that were open earlier in this run."""

    def __init__(self, settings: SyncSettings) -> None:
        self._settings, self._datasets = settings, list[str]()
        self._process: child.Child | None = None
        self._closed = threading.Event()
        self._state: dict[str, Any] = {
            "waiting_episodes": None,
            "waiting_edits": None,
            "error": "",
            "pid": None,
        }

    def status(self) -> dict[str, Any]:
        return {"to": self._settings.to, **self._state}

    def follow(self, dataset: str) -> None:
        if self._datasets[:1] == [dataset]:
            return
        is_first = not self._datasets
        self._datasets = list(dict.fromkeys([dataset, *self._datasets]))[:_MAX_DATASETS]
        if is_first:
            threading.Thread(target=self._supervise, name="uploads", daemon=True).start()
        else:
            self._end_process()

    def close(self) -> None:
        self._closed.set()
        self._end_process()

    def _end_process(self) -> None:
        """A sync can be killed at any point."""
        if process := self._process:
            process.kill()

    def _supervise(self) -> None:
        while not self._closed.is_set():
            datasets = self._datasets
            try:
                why = child.why_ended("it", self._run(datasets)).what
            except (OSError, ValueError) as error:
                why = str(error)
            if datasets is self._datasets and not self._closed.is_set():
                self._update({"error": f"The uploader is being restarted, as {why}.", "pid": None})
                self._closed.wait(_RESTART_S)

    def _run(self, datasets: list[str]) -> int:
        arguments = (self._settings.to, self._settings.max_mb_per_s, datasets)
        with child.start(
            "recorder.archive.uploader:upload", *arguments, place="background", stdout=subprocess.PIPE
        ) as process:
            self._process = process
            for line in process.stdout or ():
                if datasets is not self._datasets or self._closed.is_set():
                    process.kill()
                for note in (state := json.loads(line)).pop("notes"):
                    log.warning("Archive: %s", note)
                self._update(state | {"pid": process.pid})
        return process.returncode

    def _update(self, state: dict[str, Any]) -> None:
        if state["error"] and state["error"] != self._state["error"]:
            log.warning("Archive: %s", state["error"])
        self._state = self._state | state
