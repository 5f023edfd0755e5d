"""Every case of the fault matrix, and stops from full speed, with each timeout at its default.

python -m tools.bench.faults [ROUNDS]
"""

import functools
import importlib
import sys
import tempfile
import traceback

from tests.daemon import test_leaders
from tests.daemon.faults import run_case
from tests.rig import Daemon, wait_for
from tools.emulators.bench import Bench

STOPS = 10
RIG = """
[devices]
teleop = { driver = "spacemouse", speed_m_s = 0.25, turn_rad_s = 1.0 }
[devices.robot]
driver = "ur"
host = "HOST"
rate_hz = RATE
safety = { workspace_min_m = [-0.4, -0.8, 0.02], workspace_max_m = [0.4, -0.25, 0.5] }
"""


def cases():
    for part in ("arm", "stops", "camera", "teleop", "daemon"):
        for case in importlib.import_module(f"tests.daemon.test_fault_{part}").CASES:
            yield f"{part} {case.__name__}", functools.partial(run_case, case=case, limits=None)
    for kind in ("ur", "so101"):
        for case in test_leaders.CASES:
            run = functools.partial(test_leaders.run_case, kind=kind, case=case, patient=False)
            yield f"leader of {kind} {case.__name__}", run


def matrix(rounds):
    failures = total = 0
    for name, run in list(cases()) * rounds:
        with tempfile.TemporaryDirectory() as folder:
            try:
                run(folder)
                result = "ok    "
            except Exception:
                result, failures = "FAILED", failures + 1
                print(traceback.format_exc()[:3000], file=sys.stderr)
        total += 1
        print(result, name, flush=True)
    print(f"{total - failures} of {total} cases passed")
    return not failures


def stop_from_full_speed(daemon, robot, puck, index):
    """Disable or latch in turn. Returns the seconds from the last command before the stop to its end."""
    direction = 1 if index % 4 in (0, 3) else -1
    daemon.when_ready("enable")
    puck.push(x=direction, yaw=direction)
    wait_for(lambda: abs(robot.velocity()[5]) > 0.95, "full speed")
    daemon.call("disable") if index % 2 else robot.set_wrench((0, 0, 200, 0, 0, 0))
    wait_for(lambda: not robot.program_running(), "the script to end")
    puck.release(), robot.set_wrench((0,) * 6), robot.clear_stop()
    daemon.call("reset")
    stop, ended = robot.events("servoStop", "program_stopped")[-2:]
    return (ended.time_ns - stop.time_ns) / 1e9


def stops(model, rate_hz, rounds):
    with tempfile.TemporaryDirectory() as folder, Bench() as bench:
        robot, puck = bench.ur(model=model), bench.spacemouse()
        rig = RIG.replace("HOST", robot.host).replace("RATE", str(rate_hz))
        with Daemon(folder, rig, env=bench.env()) as daemon:
            took_s = [stop_from_full_speed(daemon, robot, puck, index) for index in range(STOPS * rounds)]
        trips = len(robot.events("watchdog"))
    print(
        f"{model}: {len(took_s)} stops from full speed, {trips} watchdog trips (target 0); "
        f"at most {max(took_s) * 1e3:.0f} ms from servoStop to the script's end"
    )
    return not trips


def main(rounds=1):
    return 0 if all([stops("ur5e", 500, rounds), stops("ur10", 125, rounds), matrix(rounds)]) else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
