"""Takes that are driven and judged from a headset, with real processes and a link that has gaps."""

import numpy as np
import pytest

from recorder.store.format.rawlog import read_log
from tests.headset.page import Operator, Proxy, Started, Visitor
from tests.rig import PATIENT, PATIENT_DATASET, SIM_ARM, SMALL_CAMERA

# The input's timeout is as shipped, since the gaps must outlast it.
RIG = f"""
[dataset]
{PATIENT_DATASET}
[console]
enabled = false
[headset]
port = 0
[devices.camera_0]
{SMALL_CAMERA}
[devices.robot]
{SIM_ARM}
safety = {{ state_timeout_s = 3, daemon_timeout_s = 5 }}
[devices.hand]
driver = "webxr"
{PATIENT}
"""
GAPS, GAP_S, BETWEEN_S, M_S = 6, 0.15, 0.45, 0.04


@pytest.mark.slow
@pytest.mark.real_time
def test_a_take_through_gaps_of_150_ms_completes_with_no_latch_and_no_jump(tmp_path):
    def until(test):
        return operator.meanwhile(daemon.wait_status, test)

    with Started(tmp_path, RIG) as daemon:
        visitor = Visitor(daemon)
        proxy = Proxy(visitor.invitation.port)
        with visitor.connect(port=proxy.port) as link:
            operator = Operator(link)
            operator.move(1)
            operator.meanwhile(daemon.enable)
            until(lambda status: not status["refusals"])
            operator.press("a")
            episode = until(lambda status: status["episode"])["episode"]["id"]
            operator.buttons.add("grip")
            operator.move(0.1)
            for _ in range(GAPS):
                proxy.flowing.clear()
                operator.move(GAP_S, (0, M_S, -M_S))  # the hand rises only where the arm cannot see it
                proxy.flowing.set()
                operator.move(BETWEEN_S, (0, 0, -M_S))
            operator.move(0.3)
            operator.press("a")
            last = until(lambda status: not status["episode"] and status["last_episode"])["last_episode"]
            assert (last["status"], last["outcome"]) == ("complete", "success")
            assert daemon.device("robot")["gate"] == "enabled"
            log = list(read_log(daemon.dataset, episode))
            operator.press("stick", 1)
            until(lambda status: status["last_episode"].get("discarded"))
            operator.press("b")
            until(lambda status: status["devices"]["robot"]["gate"] == "disabled")

    commands = [message for topic, message in log if topic == "robot/command"]
    path = np.array([command["target"][:3] for command in commands])
    assert np.ptp(path[:, 1:], axis=0).max() < 1e-6
    assert np.diff(path[:, 0]).min() > -1e-4
    assert 0.4 < np.ptp(path[:, 0]) / (GAPS * BETWEEN_S * M_S) < 1.05
    braking = np.array(["tracker_gap" in command.get("clamps", ()) for command in commands])
    assert (braking[1:] & ~braking[:-1]).sum() >= GAPS

    poses = [message for topic, message in log if topic == "hand"]
    captured, arrived, own = (
        np.diff([pose[key] for pose in poses]) / 1e9 for key in ("capture_ns", "arrival_ns", "device_ns")
    )
    held = arrived > 0.9 * GAP_S
    assert held.sum() >= GAPS and np.median(np.abs(captured - own)[held]) < 0.002
    sent = np.array(operator.sent) - operator.sent[0]
    assert len(poses) == ((sent >= poses[0]["device_ns"] - 1) & (sent <= poses[-1]["device_ns"] + 1)).sum()
