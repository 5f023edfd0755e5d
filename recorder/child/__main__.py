"""A child's first steps: tie it to its parent, take its place, and call its function."""

import json
import os
import signal
import sys

from recorder.child import guest, on_parent_death
from recorder.child.calls import call_by_name
from recorder.child.priority import give_way


def main() -> None:
    with open(int(sys.argv[1]), "rb") as file:
        parent, place, arguments = json.load(file)
    on_parent_death(signal.SIGTERM if place == "foreground" else signal.SIGKILL)
    if os.getppid() != parent:
        sys.exit(guest.OTHER_PARENT)
    if place != "foreground":
        # Many kernels share the cores out by session. In one, a whole rig would count as a single program.
        os.setsid()
    if place == "background":
        give_way()
    call_by_name(sys.argv[2], arguments)


if __name__ == "__main__":
    main()
