"""Builds the emulated webcam, which a driver finds at /dev/zero."""

import struct
import subprocess
from pathlib import Path


def webcam(folder, *, drop=0, damage=0, bus_full=False, size=None, jpegs=()):
    """The environment that gives a process the webcam. With `jpegs` of this `size`, it sends MJPG."""
    library, log, film = folder / "uvc.so", folder / "controls", folder / "film"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_suffix(".c")], check=True)
    log.touch()
    env = {"LD_PRELOAD": str(library), "UVC_LOG": str(log), "UVC_DROP": str(drop)}
    env |= {"UVC_DAMAGE": str(damage), "UVC_BUS_FULL": str(int(bus_full))}
    if not jpegs:
        return env
    film.write_bytes(struct.pack("II", *size) + b"".join(struct.pack("I", len(j)) + j for j in jpegs))
    return env | {"UVC_FILM": str(film)}
