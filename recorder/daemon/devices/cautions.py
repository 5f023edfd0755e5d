"""What the operator is warned of for as long as it lasts, though it stops nothing. No I/O."""

import json
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from recorder.daemon.devices.fleet import Devices
from recorder.daemon.notices import Notices
from recorder.rig.file import Rig
from recorder.schema.cameras import bump_warnings

Settings = Mapping[str, Mapping[str, Any]]  # by arm, its controller's settings


def _differences(now: Mapping[str, Any], earlier: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for key, value in now.items():
        if earlier.get(key, value) != value:
            was = json.dumps(earlier[key])
            yield f"changed {key}", f"its {key} is {json.dumps(value)}, but was {was} in earlier episodes"


class Cautions:
    """Keeps the warnings that stand now, and announces each one once."""

    def __init__(self, rig: Rig, devices: Devices, notices: Notices, of_rig: Sequence[str] = ()) -> None:
        self._devices, self._notices = devices, notices
        self._of_rig = list(of_rig)
        self._views, self._bumps = Future[Any](), dict[str, str]()
        self.of_devices: dict[tuple[str, str], str] = {}  # by device and check; an episode stores these
        for text in self._of_rig:
            notices.post("warning", text)

    @property
    def current(self) -> list[str]:
        return [*self._of_rig, *self.of_devices.values(), *self._bumps.values()]

    def tell_of_bumps(self, views: Future[Any]) -> None:
        """These stand from one take's start to the next, and are announced for each take."""
        if views is not self._views and views.done():
            self._views = views
            self._bumps = bump_warnings({camera: {"view": view} for camera, view in views.result().items()})
            for text in self._bumps.values():
                self._notices.post("warning", text)

    def update(self, earlier: Settings) -> None:
        """Announce those that are new."""
        known, self.of_devices = self.of_devices, {}
        for name, process in self._devices.processes.items():
            if health := process.health:
                changes = _differences(process.arm.controller, earlier.get(name, {}))
                for check, text in (*((each.code, str(each)) for each in health.warnings), *changes):
                    self.of_devices[name, check] = f"{name}: {text}"
                    if (name, check) not in known:
                        self._notices.post("warning", f"{name}: {text}")
