"""Which takes of a handheld gripper a rig's arms could not follow. The arms are read, and never commanded."""

import contextlib
import tempfile
from pathlib import Path
from typing import Any

from recorder.bus.control import ControlError, call
from recorder.device.description import OWN_KINEMATICS
from recorder.model.bundled import MODELS
from recorder.model.chain import chain_of
from recorder.pose import compose
from recorder.rig.file import Device, Rig
from recorder.rig.rehearsal import ArmAtRest, Rehearsal
from recorder.rig.text import RigError
from recorder.schema.episodes.handheld import arms_for, starts_in
from recorder.setup.children import run_jobs
from recorder.setup.doctor.checks import STATUS_TIMEOUT_S, probe_jobs, shows_no_daemon
from recorder.setup.doctor.world import placed_arm
from recorder.store import DatasetError, ReplayBuffer
from recorder.work import Progress


def unfollowed_takes(path: str, rig: Rig) -> dict[str, str]:
    """By id, why the arms could not follow, or "" if they could. A take with no whole path is not judged."""
    buffer, arms = ReplayBuffer(path), [arm.name for arm in rig.of_kind("arm") if arm.moves]
    poses = buffer.declarations.arms()
    if not (buffer.declarations.are_handheld and poses and buffer.rate_hz):
        raise DatasetError(f"{path} has no poses of a handheld gripper.", fix="Leave out --config.")
    if not (names := arms_for(list(poses), arms)):
        raise RigError(
            f"{rig.file} drives {', '.join(arms) or 'no arm'}, and the takes are of {', '.join(poses)}.",
            fix="Give a rig with one arm for each gripper. With several, each has its gripper's name.",
        )
    states = _from_daemon(rig, arms) or _from_devices(rig, arms)
    rehearsal, verdicts = Rehearsal(rig, {a: _standing(rig.devices[a], states[a]) for a in arms}), {}
    with contextlib.closing(Progress()) as progress:
        progress.start("Rehearsing", buffer.n_episodes)
        for index, episode in enumerate(buffer.episodes):
            progress.advance(1)
            if episode.damage or episode.counts.get("untracked_steps") or poses.keys() & episode.absent:
                continue
            starts = {
                names[name]: pose for name, pose in starts_in(episode.metadata).items() if name in names
            }
            with contextlib.suppress(DatasetError):  # the report says what is damaged
                steps = buffer.get_episode_slice(index)
                paths = {names[name]: buffer[key][steps].tolist() for name, key in poses.items()}
                verdicts[episode.id] = rehearsal.fault(paths, starts, buffer.rate_hz)
    return verdicts


def _from_daemon(rig: Rig, arms: list[str]) -> dict[str, Any] | None:
    """None if no daemon holds an arm. One that does not answer may, so nothing is opened beside it."""
    try:
        devices = call("status", timeout_s=STATUS_TIMEOUT_S)["devices"]
    except ControlError as error:
        if shows_no_daemon(error):
            return None
        raise
    held = {name: device for name, device in devices.items() if device["kind"] == "arm"}
    for arm in arms if held else ():
        if held.get(arm, {}).get("driver") != rig.devices[arm].settings.driver or not held[arm].get("pose"):
            raise RigError(
                f"The daemon holds other arms than those of {rig.file}, or {arm} is down.",
                fix="Run `recorder shutdown`, and then the report again.",
            )
    return held or None


def _from_devices(rig: Rig, arms: list[str]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(prefix="recorder-report-") as folder:
        results = run_jobs(probe_jobs(rig, arms, Path(folder), 0), Path(folder))
    for arm, result in results.items():
        if not result.state:
            why = result.error.what.rstrip(".") if result.error else "it gave no state"
            raise RigError(
                f"The tool and the posture of {arm} could not be read: {why}.",
                fix="Switch it on, and check it with `recorder doctor`.",
            )
    return {arm: result.state for arm, result in results.items()}


def _standing(arm: Device, state: dict[str, Any]) -> ArmAtRest:
    robot, joint, pose = placed_arm(arm, state).robot, state["joint"], state["pose"]
    is_bundled = arm.description.kinematics != OWN_KINEMATICS
    kinematics = ((is_bundled and MODELS.get(robot.name)) or chain_of(robot)) if robot else None
    # Until it is enabled, an arm may report the pendant's tool in place of the rig's.
    if kinematics and (tool := (state.get("controller") or {}).get("rig_tool")):
        pose = compose(kinematics.forward(joint), tool)
    return ArmAtRest(arm, joint, pose, kinematics, robot)
