"""One run of `recorder calibrate cameras`, from choosing the cameras to the keys for the rig file."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2

from recorder.bus.control import ControlError
from recorder.client import Client
from recorder.rig.file import Device, Rig
from recorder.rig.text import nearest
from recorder.schema.actions import tool_of
from recorder.schema.cameras import Intrinsics
from recorder.setup.cameras import results, tour
from recorder.setup.cameras.collecting import Collector
from recorder.vision.coverage import stood_still
from recorder.vision.hand_eye import CameraFit, NotCalibrated, calibrate

TOUR = (
    f"{{}} will visit {tour.STOPS} poses at its homing speed, up to {tour.REACH_M * 100:g} cm and "
    f"{math.degrees(tour.TURN_RAD):g}° from where it is. The tool's tip stays in its box and never goes "
    "lower, but what the tool carries swings with it. A touch of the puck or Ctrl-C stops it."
)


@dataclass
class CameraCalibration:
    """Making one checks the rig and moves nothing. Then use `collector`, and then `solve`."""

    client: Client
    rig: Rig
    arm: str
    names: Sequence[str]  # with none, every camera that this arm can calibrate
    finds_lenses: bool
    is_check: bool
    say: Callable[[str], None]
    fits: dict[str, CameraFit] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not hasattr(cv2, "calibrateHandEye") or not hasattr(cv2.aruco, "CharucoDetector"):
            fix = "Run: pip install --upgrade 'opencv-python-headless!=5.0.*'"
            raise ControlError(f"OpenCV {cv2.__version__} has no hand-eye calibration.", fix=fix)
        self.cameras, facts = self._chosen(), self.client.request("facts")
        self._tool = tool_of(facts[self.arm])
        self._lenses = {
            name: None if self.finds_lenses else Intrinsics.stated(facts[name], camera.stored_size)
            for name, camera in self.cameras.items()
        }
        self.collector = Collector(self.client, self.rig.devices[self.arm], self._lenses, self.say)

    def _frame(self, camera: Device) -> str:
        return results.frame_of(camera, self.arm, len(self.rig.of_kind("arm")))

    def _chosen(self) -> dict[str, Device]:
        cameras = {c.name: c for c in self.rig.of_kind("camera") if c.arm in (None, self.arm)}
        for name, camera in list(cameras.items()) if self.is_check else ():
            if not camera.settings.extrinsics or camera.settings.extrinsics.frame != self._frame(camera):
                del cameras[name]
        which = f"to check against {self.arm}" if self.is_check else f"that {self.arm} can calibrate"
        if not cameras:
            raise ControlError(
                f"The rig has no camera {which}." + " Calibrate with --write first." * self.is_check
            )
        for name in set(self.names) - cameras.keys():
            raise ControlError(f"`{name}` is no camera {which}. {nearest(name, cameras)}")
        return {name: camera for name, camera in cameras.items() if name in (self.names or cameras)}

    def take_tour(self) -> None:
        self.collector.take_tour([name for name, camera in self.cameras.items() if camera.arm])

    def solve(self, square_m: float) -> None:
        refused = {}
        for name, camera in self.cameras.items():
            views, lens = self.collector.views[name], self._lenses[name]
            try:
                fit = calibrate(views, square_m, lens, camera.stored_size, is_mounted=bool(camera.arm))
            except NotCalibrated as why:
                refused[name] = why
                continue
            self.fits[name] = fit
            if self.is_check:
                is_in_place, text = results.checked(camera, fit, self._tool)
                (self.say if is_in_place else self.failures.append)(f"{name}: {text}")
            else:
                self.say(f"{name}: {results.described(fit, self._frame(camera))}")
        # The board is either on the table or on the tool, so one run serves one kind of camera.
        served = {self.cameras[name].arm for name in self.fits}
        for name, refusal in refused.items():
            views = self.collector.views[name]
            if (
                served
                and self.cameras[name].arm not in served
                and not self.names
                and (not views or stood_still(views))
            ):
                self.say(f"{name} needs a run of its own. {refusal.fix}")
            else:
                self.failures.append(f"{name} is not calibrated. {refusal}")

    def rig_values(self, file: Path | None) -> dict[tuple[str, ...], Any]:
        """With a `file`, each fixed camera's picture is kept beside it."""
        values: dict[tuple[str, ...], Any] = {}
        for name, fit in self.fits.items():
            camera = self.cameras[name]
            keys = results.rig_keys(
                camera, fit, self._frame(camera), self._tool, with_lens=self._lenses[name] is None
            )
            if file and not camera.arm:
                keys["extrinsics"]["view"] = results.keep_view(file, name, self.collector.pictures[name])
            values |= {("devices", name, key): table for key, table in keys.items()}
        return values
