"""Giving way to the recording, for the processor and the disk."""

import contextlib
import ctypes
import os
from pathlib import Path

_NICENESS = 10
_IOPRIO_SET = {"x86_64": 251, "aarch64": 30}  # neither Python nor the C library wraps this system call
_THIS_THREAD = 1, 0
_LAST_OF_BEST_EFFORT = 2 << 13 | 7  # not the idle class, which another program's copy would starve


def give_way() -> None:
    """Call it in a session of its own, and before any thread exists, so that all inherit it."""
    os.nice(_NICENESS)
    with contextlib.suppress(OSError):  # a kernel that shares the CPU by session ranks sessions first
        Path("/proc/self/autogroup").write_text(str(_NICENESS))
    if number := _IOPRIO_SET.get(os.uname().machine):
        ctypes.CDLL(None).syscall(number, *_THIS_THREAD, _LAST_OF_BEST_EFFORT)
