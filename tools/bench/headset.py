"""From a headset's pose to its arm's command, with three cameras recording and every limit as shipped."""

import numpy as np

from recorder.store.format.rawlog import read_log
from tests.headset.page import Operator, Visitor

from .rigs import daemon_on, rig_text

SECONDS = 20
HEADSET = '[console]\nenabled = false\n[headset]\nport = 0\nlink = "wifi"\nhost = "127.0.0.1"\n'


def headset(folder, report):
    """A still hand takes small steps. Each is timed from its sending over TLS until the target moves."""
    rig = HEADSET + rig_text(3).replace("sim-teleop", "webxr")
    with daemon_on(folder, rig, {"STATE_DIRECTORY": str(folder / "state")}, ready=False) as daemon:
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
    late_ms = []
    for index, sent_ns in enumerate(steps):
        answers_ns = ticks_ns[(ticks_ns > sent_ns) & (rises * (-1) ** index > 1e-6)]
        late_ms.append((answers_ns.min(initial=ticks_ns[-1]) - sent_ns) / 1e6)
    median, p99, worst = np.percentile(late_ms, [50, 99, 100])
    print(f"{len(late_ms)} steps: median {median:.2f} ms, worst {worst:.2f} ms")
    report("ms from a pose to the command that follows it, at the 99th percentile", p99, most=10)
