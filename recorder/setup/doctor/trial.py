"""The motions of `recorder doctor --move`, and what the devices publish meanwhile. See docs/setup.md."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.bus.control import ControlError, call
from recorder.bus.messages import Input, without_pictures
from recorder.bus.sockets import Subscriber, device_address
from recorder.client import Client
from recorder.pose import displacement, turned
from recorder.pose.jacobians import Jacobian, at_tool, joint_motion
from recorder.rig import arrays
from recorder.rig.file import Rig
from recorder.schema.actions import ROTATION
from recorder.schema.arrays import ACTION
from recorder.schema.limits import Limits
from recorder.setup.calibration import Watch
from recorder.setup.doctor.assumptions import Trace
from recorder.setup.kinematics import kinematics_of

STEP_M, TURN_RAD, RUN_UP_M = 0.01, 0.05, 0.03
RUN_UP_M_S = 0.05
_LEG_S, _PAUSE_S, _REST_S, _PUCK_S = 0.5, 0.5, 2.0, 1.5
_LEGS = 16  # as many as `paths` gives
_ROUND_TRIPS = 4  # each shows the cameras two starts and two stops
_HELD = 0.1  # a smaller deflection than this is not a held puck
_MAX_MESSAGES = 500_000


@contextlib.contextmanager
def _listening(folder: Path, rig: Rig, trace: Trace) -> Iterator[None]:
    inbox = Subscriber(folder, map(device_address, (n for n, d in rig.devices.items() if d.kind != "sensor")))
    done = threading.Event()

    def listen() -> None:
        while not done.wait(0.02) and len(trace.messages) < _MAX_MESSAGES:
            for message in inbox.receive(max_packets=4096):
                trace.messages.append(without_pictures(message))
                if trace.watch and "timing" not in trace.phases:
                    trace.watch.add(message)

    thread = threading.Thread(target=listen, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        inbox.close()


def _shifted(action: NDArray[Any], limits: Limits, axis: int, length_m: float) -> NDArray[Any]:
    """Towards the further wall and no further than that, but never down, where the table is."""
    below_m = action[axis] - limits.workspace_min_m[axis]
    above_m = limits.workspace_max_m[axis] - action[axis]
    shifted = action.copy()
    shifted[axis] += min(length_m, above_m) if axis == 2 or above_m > below_m else -min(length_m, below_m)
    return shifted


def paths(action: NDArray[Any], limits: Limits) -> tuple[list[NDArray[Any]], NDArray[Any]]:
    """For one arm: out and back along each axis and about the vertical, and the end of a run-up to a stop."""
    twisted = action.copy()
    twisted[ROTATION] = turned(action[ROTATION].tolist(), (0, 0, TURN_RAD))
    ends = [*(_shifted(action, limits, axis, STEP_M) for axis in range(3)), twisted]
    run_ups = [_shifted(action, limits, axis, RUN_UP_M) for axis in (2, 0, 1)]
    longest = max(run_ups, key=lambda end: round(float(np.linalg.norm(end - action)), 4))
    return [point for end in ends for point in (end, end, action, action)], longest


def _in_joints(
    action: NDArray[Any], jacobian: Jacobian, pose: NDArray[Any], end: NDArray[Any]
) -> NDArray[Any]:
    """The joint action that takes the tool about from `pose` to `end`. The position counts most."""
    turns = joint_motion(
        jacobian, displacement(pose.tolist(), end.tolist()), metres_a_radian=0.1, damping_m=0.005
    )
    return action + turns


def _move(client: Client, rig: Rig, trace: Trace) -> None:
    client.enable(move_gripper=True)  # the question that came before names that motion too
    client.take_control()
    here = np.array(client.space.held(client.observe(after_s=time.monotonic() + _PAUSE_S)[ACTION][-1]))
    rows, status = np.tile(here, (_LEGS + 1, 1)), client.status()["devices"]  # only the arms move
    for part in client.space.arms:
        name, span, arm = part.device, client.space.span_of(part), rig.devices[part.device]
        pose = np.array(status[name]["pose"]) if part.role == "joints" else here[span]
        if arm.settings.safety.outside_m(pose) > 0.001:
            raise ControlError(f"{name} is outside its workspace box. Jog it inside, or correct the box.")
        ends = np.vstack(paths(pose, arm.settings.safety))
        if part.role == "joints":
            kinematics, joint = kinematics_of(arm, status[name]), here[span].tolist()
            jacobian = at_tool(kinematics.jacobian(joint), kinematics.forward(joint), pose.tolist())
            ends = np.array([_in_joints(here[span], jacobian, pose, end) for end in ends])
        rows[:, span] = ends
    legs, run_up = rows[:_LEGS], rows[_LEGS]
    client.rehearse(np.vstack([legs, run_up]))
    with trace.phase("moving"):
        times_s = time.monotonic() + _PAUSE_S + _LEG_S * np.arange(len(legs) + 1)
        client.schedule(np.vstack([here, legs]), times_s)
        client.observe(after_s=times_s[-1] + _PAUSE_S)
    if cameras := rig.of_kind("camera"):
        trace.watch = Watch(arrays.streams(rig), [camera.name for camera in cameras if camera.arm])
        with trace.phase("timing"):
            far = here + (run_up - here) * RUN_UP_M_S * _LEG_S / RUN_UP_M
            for _ in range(_ROUND_TRIPS):
                times_s = time.monotonic() + _PAUSE_S + _LEG_S * np.arange(4)
                client.schedule([here, far, far, here], times_s)
                client.observe(after_s=times_s[-1])
            client.observe(after_s=time.monotonic() + _PAUSE_S)
    with trace.phase("stopping"):
        times_s = time.monotonic() + _PAUSE_S + np.array([0, RUN_UP_M / RUN_UP_M_S])
        client.schedule([here, run_up], times_s)  # which is refused if the arm was touched or has latched
        time.sleep(max(times_s @ (0.3, 0.7) - time.monotonic(), 0))
        client.disable()
        time.sleep(_REST_S)


def _time_pucks(rig: Rig, trace: Trace, wait_s: float, say: Callable[[str], None]) -> None:
    def deflected(name: str, since: int) -> bool:
        inputs = (m for m in trace.messages[since:] if isinstance(m, Input) and m.stream == name)
        return any(max(map(abs, message.reading["axes"])) > _HELD for message in inputs)

    for puck in rig.of_kind("teleop") if wait_s else ():
        if puck.steers and not puck.description.simulated and puck.arm:
            say(f"The arm is disabled. Within {wait_s:g} s, push the puck ({puck.name}) and hold it there.")
            since, deadline_s = len(trace.messages), time.monotonic() + wait_s
            while not deflected(puck.name, since) and time.monotonic() < deadline_s:
                time.sleep(0.05)
            with trace.phase(f"holding {puck.name}"):
                time.sleep(_PUCK_S)
            say("Let go of it.")


def run_trial(rig: Rig, folder: Path, wait_s: float, say: Callable[[str], None]) -> Trace:
    """Needs a running daemon. It leaves the arms disabled, and what goes wrong is kept in the trace."""
    trace = Trace()
    with _listening(folder, rig, trace):
        try:
            call("disable", folder)
            time.sleep(_PAUSE_S)
            with trace.phase("resting"):
                time.sleep(_REST_S)
            if rig.of_kind("arm"):
                say("Moving now. Ctrl-C or a touch of the puck stops it.")
                with Client(folder) as client:
                    _move(client, rig, trace)
        except ControlError as error:
            trace.error = str(error)
        finally:
            try:
                call("disable", folder)
            except ControlError as error:  # as when an arm's driver has died on the way
                trace.error = trace.error or str(error)
        trace.status, trace.facts = call("status", folder), call("facts", folder)
        _time_pucks(rig, trace, wait_s, say)
    return trace
