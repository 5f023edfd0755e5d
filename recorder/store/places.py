"""The datasets and archives that this user has known, and the disks that they were on.

The folder of a disk that is not mounted looks just like an empty one, so only memory tells them apart.
"""

import contextlib
import hashlib
import itertools
import os
from pathlib import Path

import msgspec

from recorder.schema.errors import DatasetError, Unreachable
from recorder.schema.words import printable
from recorder.store.format.documents import read_struct, write_struct
from recorder.store.format.fs import FileSystem
from recorder.store.format.paths import DatasetPaths, is_url

_MOUNT_BASES = ("/mnt", "/media", "/run/media")
_FSTAB = "/etc/fstab"


class _Place(msgspec.Struct, frozen=True):
    path: str  # for whoever looks into the folder
    mount: str
    parent_inode: int


def _file_of(place: str) -> str:
    base = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return f"{base}/robot-recorder/places/{hashlib.sha256(os.fsencode(place)).hexdigest()[:16]}.json"


def _known(place: str) -> _Place | None:
    with contextlib.suppress(DatasetError):
        return read_struct(_file_of(place), _Place)
    return None


def _ancestors(path: str) -> list[str]:
    """From the path itself upwards, without the root."""
    real = Path(os.path.realpath(path))
    return [str(folder) for folder in (real, *real.parents)][:-1]


def _as_it_is(place: str) -> _Place:
    if is_url(place):
        return _Place(place, "", 0)
    mount = next(filter(os.path.ismount, _ancestors(place)), "/")
    return _Place(printable(place), printable(mount), os.stat(os.path.dirname(place)).st_ino)


def is_known(place: str) -> bool:
    return _known(place) is not None


def remember_place(place: str) -> None:
    """A home folder that is full or read-only must not stop the work."""
    with contextlib.suppress(OSError):
        mounts = [] if is_url(place) else list(filter(os.path.ismount, _ancestors(place)))
        for each in (place, *mounts[:1]):
            if (now := _as_it_is(each)) != _known(each):
                (fs := FileSystem()).ensure_dir(os.path.dirname(file := _file_of(each)))
                write_struct(fs, file, now, via=f"{file}.{os.getpid()}.new")


def _missing_mount(path: str) -> str | None:
    """The folder on the way to `path` where a disk belongs and is not mounted."""
    listed, folders = set[str](), _ancestors(path)
    with contextlib.suppress(OSError), open(_FSTAB, errors="replace") as file:
        rows = (line.split() for line in file if not line.lstrip().startswith("#"))
        listed = {os.path.normpath(row[1].replace("\\040", " ")) for row in rows if row[1:]}
    for folder in itertools.takewhile(lambda folder: not os.path.ismount(folder), folders):
        if folder in listed or ((known := _known(folder)) and known.mount == printable(folder)):
            return folder
        if (
            folder in _MOUNT_BASES
            and folders[1:]
            and not (os.path.isdir(folders[1]) and os.listdir(folders[1]))
        ):
            return folders[1]
    return None


def check_mounted(path: str, fix: str) -> None:
    """For a place that is about to be made."""
    if mount := _missing_mount(path):
        raise Unreachable(f"{path} would be made under {mount}, where no disk is mounted.", fix=fix)


def check_new_dataset(path: str) -> None:
    """One that was deleted or moved out of a folder that is still there may be begun again."""
    paths = DatasetPaths(path)
    if any(map(os.path.lexists, (paths.store, paths.pruning, paths.rebuilt))):
        return
    fix = "Mount or connect its disk. To begin a new dataset there all the same, give --new."
    check_mounted(paths.root, fix)
    known = _known(paths.root)
    if known and not (os.path.isdir(os.path.dirname(paths.root)) and known == _as_it_is(paths.root)):
        raise Unreachable(f"The dataset {paths.root} is no longer there, and nor is its folder.", fix=fix)


def share_a_disk(first: str, second: str) -> bool:
    """Partitions, volumes and subvolumes of one drive count as one. A path need not exist yet."""
    return not is_url(second) and not _disks_of(first).isdisjoint(_disks_of(second))


def _disks_of(path: str) -> set[str]:
    nearest = next(filter(os.path.exists, _ancestors(path)), "/")
    device = os.stat(nearest).st_dev
    numbers = {f"{os.major(device)}:{os.minor(device)}"}
    with contextlib.suppress(OSError), open("/proc/self/mountinfo", errors="replace") as file:
        mounts = {row[4].replace("\\040", " "): row for row in map(str.split, file)}
        row = next(mounts[folder] for folder in (*_ancestors(nearest), "/") if folder in mounts)
        kind, source = row[row.index("-") + 1 :][:2]
        if kind == "zfs":
            numbers.add(source.partition("/")[0])
        elif source.startswith("/dev/") and (device := os.stat(source).st_rdev):  # btrfs hides its device
            numbers.add(f"{os.major(device)}:{os.minor(device)}")
    return {disk for number in numbers for disk in _drives(Path("/sys/dev/block", number))}


def _drives(block: Path) -> set[str]:
    block = block.resolve()
    if below := list(block.glob("slaves/*")):
        return {drive for each in below for drive in _drives(each)}
    return {str(block.parent if (block / "partition").exists() else block)}
