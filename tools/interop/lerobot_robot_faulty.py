"""A LeRobot plug-in whose SO-101s misbehave as the file beside their calibration says."""

import math
import time
from dataclasses import dataclass

from lerobot.robots import RobotConfig
from lerobot.robots.so_follower import SO101Follower, SO101FollowerConfig
from lerobot.teleoperators import TeleoperatorConfig
from lerobot.teleoperators.so_leader import SO101Leader, SO101LeaderConfig


def spoilt(device, read):
    def fault():
        return device.calibration_fpath.with_suffix(".fault").read_text()

    while fault() == "blocked":
        time.sleep(0.02)
    if fault() != "frozen":
        device.last = read()
    if fault() == "reordered":
        return dict(reversed(device.last.items()))
    return device.last | ({"elbow_flex.pos": math.nan} if fault() == "nan" else {})


@RobotConfig.register_subclass("faulty_follower")
@dataclass
class FaultyFollowerConfig(SO101FollowerConfig):
    pass


class FaultyFollower(SO101Follower):
    def connect(self, calibrate=True):
        """It drives to a pose, as some plug-ins do."""
        super().connect(calibrate)
        self.send_action(dict.fromkeys(self.action_features, 0.0))

    def get_observation(self):
        return spoilt(self, super().get_observation)


@TeleoperatorConfig.register_subclass("faulty_leader")
@dataclass
class FaultyLeaderConfig(SO101LeaderConfig):
    pass


class FaultyLeader(SO101Leader):
    def get_action(self):
        return spoilt(self, super().get_action)
