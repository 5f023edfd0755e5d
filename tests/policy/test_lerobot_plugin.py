"""The plug-in under the calls that `lerobot-rollout` makes by default. `make interop` runs the real one."""

import runpy
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from recorder.export.options import ExportOptions
from recorder.export.run import export_dataset
from recorder.policy import PolicyError
from tests.policy.support import enabled

pytest.importorskip("pyarrow")
PLUGIN = Path(__file__).parents[2] / "plugins/lerobot/lerobot_robot_recorder.py"


class Robot:
    def __init__(self, config):
        pass


class RobotConfig:
    register_subclass = staticmethod(lambda name: lambda kind: kind)


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    with enabled(folder) as (daemon, _):
        daemon.record()
        export_dataset(
            daemon.dataset, "lerobot", folder / "export", ExportOptions(all=True, rate_hz=10), quiet=True
        )
        yield daemon, folder / "export"


@pytest.fixture
def robot(rig, monkeypatch):
    monkeypatch.setitem(sys.modules, "lerobot.robots", SimpleNamespace(Robot=Robot, RobotConfig=RobotConfig))
    plugin = runpy.run_path(str(PLUGIN))
    robot = plugin["Recorder"](plugin["RecorderConfig"](export=rig[1], runtime_dir=rig[0].runtime, yes=True))
    robot.connect()
    yield robot
    robot.disconnect()


def test_a_policy_is_not_played_faster_than_it_was_shown(robot):
    start_s = time.monotonic()
    for _ in range(11):
        robot.send_action(robot.get_observation())
    assert time.monotonic() - start_s >= 1


def test_lerobots_drive_back_to_the_start_moves_nothing_and_is_not_recorded(rig, robot):
    seen, x = robot.get_observation(), next(iter(robot.action_features))
    with pytest.raises(PolicyError, match="stays where"):
        for step in range(1, 151):
            robot.send_action(seen | {x: seen[x] + 0.1 * step / 150})
            time.sleep(0.02)
    robot.disconnect()
    buffer = rig[0].buffer()
    assert buffer.episodes[-1].status == "complete"
    assert np.abs(rig[0].device("robot")["pose"][0] - seen[x]) < 0.002
