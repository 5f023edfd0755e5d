"""A child's first steps: tie it to its parent, take its place, and call its function."""

import contextlib
import json
import os
import signal
import sys
from pathlib import Path

from recorder.child import guest, on_parent_death
from recorder.child.calls import call_by_name

_NICENESS = 10


def main() -> None:
    with open(int(sys.argv[1]), "rb") as file:
        parent, place, arguments = json.load(file)
    on_parent_death(signal.SIGTERM if place == "foreground" else signal.SIGKILL)
    if os.getppid() != parent:
        sys.exit(guest.OTHER_PARENT)
    if place == "beside":
        os.setpgid(0, 0)
    elif place == "background":
        os.setsid()
        os.nice(_NICENESS)  # before any thread exists, so that all inherit it
        with contextlib.suppress(OSError):  # a kernel that shares the CPU by session ranks sessions first
            Path("/proc/self/autogroup").write_text(str(_NICENESS))
    call_by_name(sys.argv[2], arguments)


if __name__ == "__main__":
    main()
