"""Takes views of the board from a running rig, while the operator or the tour moves the arm."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.bus.control import ControlError
from recorder.client import Client, Observation
from recorder.client.observations import MAX_STEPS
from recorder.client.playback import can_follow, go_to, require_replay
from recorder.rig.file import Device
from recorder.schema.actions import pose_distance
from recorder.schema.arrays import ACTION
from recorder.schema.cameras import Intrinsics
from recorder.schema.flags import HELD
from recorder.setup.cameras import tour
from recorder.setup.kinematics import kinematics_of
from recorder.vision.board import find_corners
from recorder.vision.coverage import BoardView, missing, stood_still

_STILL_S = 0.4  # longer than any camera's delay, so that its latency need not be known
_STILL_M, _STILL_RAD = 0.0003, math.radians(0.06)
_SERVO_SLACK = 4  # the encoders of an arm that sags are coarse, and flicker by a count at rest
_NEW_M, _NEW_RAD = 0.02, math.radians(4)
_ENOUGH_VIEWS, _MOST_VIEWS, _SETTLE_S = 20, 60, 4.0


class Collector:
    """A view is taken wherever the arm stands still somewhere new."""

    def __init__(
        self, client: Client, arm: Device, lenses: dict[str, Intrinsics | None], say: Callable[[str], None]
    ) -> None:
        """`lenses` has each camera that is wanted, with None where its lens is to be found."""
        self._client, self._arm, self._lenses, self._say = client, arm, lenses, say
        arrays = client.declarations.values()
        self._pose_key = next(each.key for each in arrays if each.role == "pose" and each.device == arm.name)
        self._steps = min(math.ceil(_STILL_S * client.rate_hz) + 1, MAX_STEPS)
        self._tried: list[Sequence[float]] = []
        self.views: dict[str, list[BoardView]] = {name: [] for name in lenses}
        self.pictures: dict[str, NDArray[Any]] = {}  # each camera's latest

    def _lacks(self, name: str) -> list[str]:
        size = None if self._lenses[name] else self._client.arrays[name]["shape"][1::-1]
        return list(missing(self.views[name], size))

    def _has_enough(self) -> bool:
        """A camera that never sees the board move is of the other kind, and waits for another run."""
        taking_part = [name for name, views in self.views.items() if views and not stood_still(views)]
        is_done = (len(self.views[name]) >= _ENOUGH_VIEWS and not self._lacks(name) for name in taking_part)
        return bool(taking_part) and all(is_done)

    def _still_step(self) -> Observation | None:
        seen = self._client.observe(self._steps, after_s=time.monotonic())
        poses = seen[self._pose_key].tolist()
        metres, radians = np.max([pose_distance(pose, poses[-1]) for pose in poses], axis=0)
        slack = _SERVO_SLACK if self._arm.description.sag_rad else 1
        is_held = any(flags & HELD for flags in seen.flags[self._arm.name])
        if is_held or metres > _STILL_M * slack or radians > _STILL_RAD * slack:
            return None
        return Observation(seen.steps[-1:], self._client.arrays)

    def _take(self, step: Observation) -> None:
        pose = step[self._pose_key][0].tolist()
        if any(m < _NEW_M and rad < _NEW_RAD for m, rad in (pose_distance(pose, old) for old in self._tried)):
            return
        self._tried.append(pose)
        for name, views in self.views.items():
            found = None
            if name in step and not step.flags[name][0] & HELD and len(views) < _MOST_VIEWS:
                self.pictures[name] = step[name][0]
                if found := find_corners(self.pictures[name]):
                    views.append(BoardView(pose, *found))
            sees = f"sees {len(found[0])} corners" if found else "does not see the board"
            self._say(
                f"{name} {sees}. Views: {len(views)}. Missing: {'; '.join(self._lacks(name)) or 'nothing'}."
            )

    def watch(self, seconds: float, is_ended: Callable[[], bool]) -> None:
        deadline_s = time.monotonic() + seconds
        while time.monotonic() < deadline_s and not is_ended() and not self._has_enough():
            if step := self._still_step():
                self._take(step)

    def _take_at_rest(self) -> None:
        deadline_s = time.monotonic() + _SETTLE_S
        while not (step := self._still_step()) and time.monotonic() < deadline_s:
            pass
        if step:
            require_replay(step)
            self._take(step)
        else:
            self._say("The arm did not come to rest, so no view was taken.")

    def take_tour(self, mounted: Sequence[str]) -> None:
        """It ends where it began, and the gripper stays as it is."""
        client, name, limits = self._client, self._arm.name, self._client.limits[self._arm.name]
        client.take_control(source="replay")
        seen = client.observe(after_s=time.monotonic() + _STILL_S)
        first, start = seen[ACTION][-1], seen[self._pose_key][-1].tolist()
        if limits.outside_m(start) > 0.001:
            raise ControlError(f"Nothing was moved: {name} is outside its workspace box. Jog it inside.")
        self._take_at_rest()
        if not any(self.views.values()):
            raise ControlError("Nothing was moved: no camera sees the board.", fix="Drive to where one does.")
        part = next(arm for arm in client.space.arms if arm.device == name)
        span = client.space.span_of(part)
        origin, joints, here = first[span].tolist(), None, first
        if part.role == "joints":
            kinematics = kinematics_of(self._arm, client.status()["devices"][name])
            ranges_rad = np.array(limits.joint_ranges(self._arm.description.joint_limits_rad))
            ranges_rad += (limits.joint_margin_rad, -limits.joint_margin_rad)
            joints = tour.JointTour(kinematics, origin, start, ranges_rad)
        carries_camera = any(self.views[camera] for camera in mounted)
        for stop in tour.stops(start if joints else origin, limits, carries_camera=carries_camera):
            for place in joints.places(here[span], stop) if joints else [list(stop)]:
                there = first.copy()
                there[span] = place
                if can_follow(client, here, there, first):
                    go_to(client, here, there)
                    here = there
                    self._take_at_rest()
                    break
            else:
                self._say("One pose is out of the arm's reach, and was left out.")
        go_to(client, here, first)
        client.observe(after_s=time.monotonic() + _STILL_S)
        client.release_control()
