"""Whose a new file is. One that is made by root or by a colleague must not lock its owner out."""

import contextlib
import os
import stat


def give_to(fd: int, owner: os.stat_result) -> None:
    """Only root may give a file away. Anyone may give it a group that they are in."""
    with contextlib.suppress(OSError):  # FAT and some mounts have no owners
        os.fchown(fd, owner.st_uid if os.geteuid() == 0 else -1, owner.st_gid)


def make_like(fd: int, old: os.stat_result) -> None:
    """For a file or folder that takes another's place."""
    give_to(fd, old)
    with contextlib.suppress(OSError):
        os.fchmod(fd, stat.S_IMODE(old.st_mode))


def share_like(fd: int, folder: os.stat_result) -> None:
    """For what is added to another account's dataset, whose group keeps the access that it has there."""
    give_to(fd, folder)
    mode = os.fstat(fd).st_mode
    with contextlib.suppress(OSError):
        os.fchmod(fd, stat.S_IMODE(mode) | folder.st_mode & (0o070 if stat.S_ISDIR(mode) else 0o060))
