"""From a headset's pose to its arm's command, with three cameras recording."""

import numpy as np

from recorder.store.format.rawlog import read_log
from tests.headset.page import Operator, Visitor
from tests.rig import PATIENT, PATIENT_DATASET, PATIENT_SAFETY, Daemon

SECONDS = 20
# Its timeouts are long, so that a stall shows in the figure and does not end the run.
RIG = f"""
console.enabled = false
headset = {{ link = "wifi", host = "127.0.0.1", port = 0 }}
[dataset]
{PATIENT_DATASET}
[devices.hand]
driver = "webxr"
{PATIENT}
[devices.robot]
driver = "sim-arm"
rate_hz = 500
{PATIENT}
[devices.robot.safety]
{PATIENT_SAFETY}
""" + "".join(f'[devices.camera_{index}]\ndriver = "sim-camera"\n{PATIENT}\n' for index in range(3))


def headset(folder, report):
    """A still hand takes small steps. Each is timed from its sending over TLS until the target moves."""
    with Daemon(folder, RIG, env={"STATE_DIRECTORY": str(folder / "state")}, ready=False) as daemon:
        with Visitor(daemon, cafile=next((folder / "state").iterdir())).connect() as link:
            operator = Operator(link)
            episode = operator.meanwhile(daemon.start)
            print("real-time priority:", operator.meanwhile(daemon.device, "robot")["realtime"])
            operator.buttons.add("grip")
            operator.move(0.3)
            steps = []
            for index in range(round(SECONDS / 0.1)):
                operator.frame((0, 0.02 * (-1) ** index, 0))
                steps.append(operator.sent[-1])
                operator.move(0.09)
            print("episode:", operator.meanwhile(daemon.call, "stop")["status"])
        log = list(read_log(daemon.dataset, episode))
    commands = [message for topic, message in log if topic == "robot/command"]
    ticks_ns = np.array([command["capture_ns"] for command in commands])
    rises = np.diff([command["target"][2] for command in commands], prepend=commands[0]["target"][2])
    poses = [message for topic, message in log if topic == "hand"]
    arrivals_ns = {pose["device_ns"]: pose["arrival_ns"] for pose in poses}
    rows = []
    for index, sent_ns in enumerate(steps):
        arrival_ns = arrivals_ns[min(arrivals_ns, key=lambda at: abs(at - sent_ns + operator.sent[0]))]
        answers_ns = ticks_ns[(ticks_ns > arrival_ns) & (rises * (-1) ** index > 1e-9)]
        answer_ns = answers_ns.min(initial=ticks_ns[-1])
        rows.append((arrival_ns - sent_ns, answer_ns - arrival_ns, answer_ns - sent_ns))
    figures_ms = np.percentile(rows, [0, 50, 99, 100], axis=0).T / 1e6
    for leg, figures in zip(("to the driver", "on to the command", "in all"), figures_ms, strict=True):
        print(f"{leg}, over {len(rows)} steps: least, median, p99 and worst {figures.round(2)} ms")
    report("ms from a pose to its command, at the 99th percentile", figures_ms[-1, 2], most=10)
