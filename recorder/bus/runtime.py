"""The runtime folder, where a daemon keeps its sockets."""

import os
from functools import cache
from pathlib import Path

CONTROL = "control"
_SYSTEM_DIR = Path("/run/robot-recorder")
_MAX_SOCKET_PATH_BYTES = 100


def runtime_dir() -> Path:
    """`RECORDER_RUNTIME_DIR`, else the system service's folder while it runs, else this user's own."""
    if chosen := os.environ.get("RECORDER_RUNTIME_DIR"):
        return Path(chosen).expanduser().absolute()
    if _SYSTEM_DIR.is_dir():
        return _SYSTEM_DIR
    if base := os.environ.get("XDG_RUNTIME_DIR"):
        return Path(base) / "robot-recorder"
    return Path.home() / ".cache" / "robot-recorder"


def socket_path(folder: Path, name: str) -> str:
    path = str(folder / f"{name}.sock")
    if len(os.fsencode(path)) <= _MAX_SOCKET_PATH_BYTES:
        return path
    # The kernel limits a socket's path, so reach a deep folder through a descriptor.
    return f"/proc/self/fd/{_descriptor(folder, folder.stat().st_ino)}/{name}.sock"


@cache
def _descriptor(folder: Path, _inode: int) -> int:
    return os.open(folder, os.O_PATH | os.O_DIRECTORY)
