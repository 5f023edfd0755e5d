"""What the operator is told: in the log, and in `status` for the front ends."""

import logging
from collections import deque
from typing import Any

log = logging.getLogger("recorder")


class Notices:
    def __init__(self) -> None:
        self.recent: deque[dict[str, Any]] = deque(maxlen=10)
        self._count = 0

    def post(self, kind: str, text: str) -> None:
        """`kind` is start, saved, info, warning or fault."""
        self._count += 1
        self.recent.append({"number": self._count, "kind": kind, "text": text[:2000]})
        log.log({"fault": logging.ERROR, "warning": logging.WARNING}.get(kind, logging.INFO), "%s", text)
