"""The test's handle on an emulated RealSense. `realsense_device` acts on it in the driver's process."""

import json
import time
from pathlib import Path
from typing import Any, NamedTuple

MODES = [(w, h, fps) for w, h in ((128, 96), (320, 240), (640, 480)) for fps in (15, 30, 60)]
HEALTHY = {"frozen": False, "depth_frozen": False, "repeat": False, "every": 1}


class SentFrame(NamedTuple):
    number: int
    picture: int  # the number drawn in it, which differs while pixels repeat
    exposure_ns: int  # true mid-exposure
    sent_ns: int


def clock_us(state: dict[str, Any], at_ns: int) -> int:
    """The camera's clock at a time on the host's. It runs a little fast, and counts in 32 bits."""
    return round(state["clock_s"] * 1e6 + (at_ns - state["started_ns"]) / 1000 * (1 + state["drift"])) % 2**32


def reset_times_ns(state_file: Path) -> list[int]:
    log = state_file.with_suffix(".resets")
    return [int(line) for line in log.read_text().split()] if log.exists() else []


class RealSenseEmulator:
    """A D435 has two sensors. A D405 has one, with finer depth, no exposure priority and no trigger.

    A bench's cameras share a trigger cable. It times a D435's depth, and a D415's or a D455's colour too.
    """

    def __init__(
        self,
        folder: Path,
        serial: str,
        model: str = "D435",
        usb: str | None = "3.2",
        delay_s: float = 0.0,  # from the start of readout to delivery
        baseline_m: float = 0.0,  # between the depth and colour lenses
        clock_s: float = 100.0,  # the camera's clock now
        drift: float = 0.0,  # the share by which that clock gains
        colour_mode: int | None = None,  # the follower's mode that times colour too, if not the usual one
    ) -> None:
        self.serial = serial
        self._path = folder / f"realsense-{serial}.json"
        self._state: dict[str, Any] = dict(HEALTHY, plugged=True, domain="hardware_clock", clock_s=clock_s)
        self._set(serial=serial, model=model, usb=usb, delay_s=delay_s, baseline_m=baseline_m)
        self._set(started_ns=time.monotonic_ns(), drift=drift, exposure_us=8000, colour_mode=colour_mode)

    def _set(self, **changes: Any) -> None:
        self._state.update(changes)
        draft = self._path.with_suffix(".draft")
        draft.write_text(json.dumps(self._state))
        draft.replace(self._path)

    def frames(self) -> list[SentFrame]:
        """Every frame given to the library, over all of the driver's lives."""
        log = self._path.with_suffix(".frames")
        lines = log.read_text().split("\n")[:-1] if log.exists() else []
        return [SentFrame(*map(int, line.split())) for line in lines]

    def freeze(self) -> None:
        """Stay on the bus but send nothing."""
        self._set(frozen=True)

    def wedge(self) -> None:
        """Stay on the bus but send nothing, however often it is opened, until its hardware is reset."""
        self._set(wedged_until_reset=self.resets() + 1)

    def resets(self) -> int:
        return len(reset_times_ns(self._path))

    def freeze_depth(self) -> None:
        self._set(depth_frozen=True)

    def repeat_pixels(self) -> None:
        """Send the same picture under new numbers and times."""
        self._set(repeat=True)

    def half_rate(self) -> None:
        """Double the frame period, as a long exposure does. Frame numbers stay consecutive."""
        self._set(every=2)

    def restore(self) -> None:
        """End a freeze, repeat or half rate."""
        self._set(**HEALTHY)

    def expose_for(self, exposure_us: int) -> None:
        """As automatic exposure does. Readout keeps its beat, so the middle of the exposure moves."""
        self._set(exposure_us=exposure_us)

    def jump_clock(self, seconds: float) -> None:
        self._set(clock_s=self._state["clock_s"] + seconds)

    def set_domain(self, domain: str) -> None:
        """One of hardware_clock, system_time and global_time. The first holds only with global time off.

        The second is that of a kernel which passes on no UVC metadata.
        """
        self._set(domain=domain)

    def cut_cable(self) -> None:
        self._set(cable_cut=True)

    def unplug(self) -> None:
        """The stream ends for good: after `replug` the camera must be opened again."""
        self._set(plugged=False, unplugs=self._state.get("unplugs", 0) + 1)

    def replug(self) -> None:
        self._set(plugged=True)
