"""A leader's latency, cost and braking, with real drivers on emulated buses and three cameras."""

import gc
import math
import time

import numpy as np

from recorder.store import read_log
from tests.daemon.leaders import pair

from .rigs import record

SECONDS, LOSSES = 30, 30
CAMERAS = "".join(f'[devices.camera_{index}]\ndriver = "sim-camera"\n' for index in range(3))


def _swing(rig):
    def hand(now_s):
        rig.leader.place(rig.start + np.eye(len(rig.start))[0] * 0.3 * math.sin(3 * (now_s - start_s)))

    start_s, rig.leader.hand = time.monotonic(), hand


def _latencies_ms(rig):
    """From the last byte of a reading that shows a nudge, to the target that answers it at the follower.

    The follower is at rest before each nudge, so that nothing else can have changed its target. A servo's
    goal is in whole counts, and the first small step from rest may round to none. So the second figure is
    the time until the follower gets a goal that differs.
    """
    nudges_ns, rng = [], np.random.default_rng(0)
    for count in range(300):
        time.sleep(0.25 + rng.random() * 0.01)
        nudges_ns.append(time.monotonic_ns())
        rig.leader.place(rig.start + np.eye(len(rig.start))[0] * 0.015 * (count % 2 == 0))
    time.sleep(0.1)
    log = read_log(rig.daemon.dataset, rig.daemon.call("stop")["id"])
    rig.daemon.call("disable")
    time.sleep(2)  # The UR emulator pauses while it hands over its log, so the arm's script must have ended.
    times_ns, targets = rig.received()
    ticks_ns, sent = np.transpose([(m["capture_ns"], m["target"][0]) for t, m in log if t == "robot/command"])
    samples = list(rig.leader.samples.copy())
    read_ns, encoders = np.array([s.time_ns for s in samples]), np.array([s.encoders[0] for s in samples])
    for nudge_ns in nudges_ns:
        before = encoders[read_ns < nudge_ns][-1]
        report_ns = read_ns[(read_ns > nudge_ns) & (encoders != before)][0]
        rest = targets[times_ns < report_ns][-1, 0]
        differs_ns = times_ns[(times_ns > report_ns) & (np.abs(targets[:, 0] - rest) > 1e-5)][0]
        tick_ns = ticks_ns[(ticks_ns > report_ns) & (np.abs(sent - sent[ticks_ns < report_ns][-1]) > 1e-5)][0]
        yield (times_ns[times_ns > tick_ns][0] - report_ns) / 1e6, (differs_ns - report_ns) / 1e6


def _braking_ms(rig):
    """From the last good reading of a leader in motion to the first command that asks for nothing."""
    rig.daemon.enable()
    episode, lost_ns = rig.daemon.when_ready("start")["id"], []
    for _ in range(LOSSES):
        rig.wait_hold("tracking")
        rig.leader.move(rig.start + np.eye(len(rig.start))[0] * 0.1 * (len(lost_ns) % 2 == 0), seconds=0.15)
        time.sleep(0.1)
        rig.leader.servos[2].silent = True
        time.sleep(0.11)
        lost_ns.append(rig.leader.samples[-1].time_ns)
        rig.leader.servos[2].silent = False
        time.sleep(0.3)
    rig.daemon.call("stop")
    log = [m for topic, m in read_log(rig.daemon.dataset, episode) if topic == "robot/command"]
    still_ns = np.array(
        [m["capture_ns"] for m in log if "asked" not in m and "leader_gap" in m.get("clamps", ())]
    )
    return [(still_ns[still_ns > at_ns][0] - at_ns) / 1e6 for at_ns in lost_ns]


def leaders(folder, report):
    gc.disable()  # the servos are emulated in this process, and would fall silent during a long collection
    try:
        _measure(folder, report)
    finally:
        gc.enable()


def _measure(folder, report):
    for name, kind, settings in (
        ("gello at 1 M", "ur", {}),
        ("gello at 57,600", "ur", {"baud": 57_600}),
        ("so101", "so101", {}),
    ):
        with pair(
            folder / name.replace(" ", "-"), kind, more=CAMERAS, patient=False, arm_keys="", **settings
        ) as rig:
            rig.daemon.enable()
            rig.wait_hold("tracking")
            rig.daemon.when_ready("start")
            latencies_ms, differs_ms = np.transpose(list(_latencies_ms(rig)))
            print(f"  median {np.median(latencies_ms):.1f} ms")
            print(f"  until the goal differs, p99: {np.percentile(differs_ms, 99):.1f} ms")
            report(f"{name}: report to follower in ms, p99 of 300", np.percentile(latencies_ms, 99), most=10)
            report(
                f"{name}: last reading to braking in ms, worst of {LOSSES}", max(_braking_ms(rig)), most=100
            )
            rig.lead(rig.start)
            _swing(rig)
            shares, _, verdict = record(rig.daemon, SECONDS)
            print(f"  the follower's process takes {shares['robot']:.2f} cores; episode {verdict['status']}")
            report(f"{name}: cores for the leader's process", shares["leader"], most=0.25)
