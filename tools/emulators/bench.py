"""A set of emulated devices, and the environment that shows them to a process."""

import importlib
import os
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from . import servo_bus
from .realsense import RealSenseEmulator
from .spacemouse import SpaceMouseEmulator
from .ur import UREmulator


class Bench(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        # In memory, since hardware does not wait for a busy disk. A Unix socket's path must be short too.
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="bench-", dir="/dev/shm")))

    def __enter__(self) -> "Bench":
        return self

    def ur(self, **settings: Any) -> UREmulator:
        return self.enter_context(closing(UREmulator(**settings)))

    def realsense(self, serial: str = "012345678901", **settings: Any) -> RealSenseEmulator:
        return RealSenseEmulator(self.folder, serial, **settings)

    def spacemouse(self, model: str = "compact") -> SpaceMouseEmulator:
        return self.enter_context(closing(SpaceMouseEmulator(self.folder, model)))

    def gello(self, joint: Sequence[float], **settings: Any) -> servo_bus.ServoArm:
        link = self._serial_link("usb-FTDI_USB__-__Serial_Converter_FT{}-if00-port0")
        return self.enter_context(closing(servo_bus.gello(link, joint, **settings)))

    def so101(self, joint: Sequence[float], **settings: Any) -> servo_bus.ServoArm:
        """A leader and a follower are the same arm."""
        link = self._serial_link("usb-1a86_USB_Single_Serial_{}-if00")
        return self.enter_context(closing(servo_bus.so101(link, joint, **settings)))

    def _serial_link(self, name: str) -> Path:
        """`self.folder / "serial"` is laid out as udev lays out /dev/serial."""
        by_id = self.folder / "serial/by-id"
        by_id.mkdir(parents=True, exist_ok=True)
        return by_id / name.format(len(list(by_id.iterdir())))

    def shift_wall_clock(self, seconds: float) -> None:
        """Offset `time.time` in processes that were started, with `env()`, after the first call."""
        (self.folder / "wall-clock.draft").write_text(str(round(seconds * 1e9)))
        (self.folder / "wall-clock.draft").replace(self.folder / "wall-clock")

    def env(self) -> dict[str, str]:
        """Variables to add to the environment of a daemon."""
        paths = [str(Path(__file__).parent / "site"), os.environ.get("PYTHONPATH", "")]
        return {"PYTHONPATH": os.pathsep.join(filter(None, paths)), "EMULATED_BENCH": str(self.folder)}

    def attach(self, library: str) -> None:
        """Show the devices to "pyrealsense2" or "easyhid" in this process, until the bench closes."""
        module = {"pyrealsense2": ".realsense_device", "easyhid": ".hidapi"}[library]
        self.callback(importlib.import_module(module, __package__).attach(self.folder))
