"""Whether an episode may start. No I/O."""

from collections.abc import Iterator

from recorder.daemon.devices.fleet import Devices
from recorder.schema.problems import Problem
from recorder.store.write.room import SPARE_FILES, Room


def unknown_delay(camera: str) -> Problem:
    return Problem(
        "latency",
        f"{camera} does not say when its frames are exposed, and the rig gives it no latency_s",
        "run `recorder calibrate latency --write`, then restart the daemon",
        camera,
    )


def device_refusals(devices: Devices, now_ns: int, *, by_client: bool = False) -> Iterator[Problem]:
    """A client may be about to drive the arms itself, so no leader need have hold of them."""
    # A delay is measured against a tool's motion, and matters only beside its state.
    has_tool = any(process.device.has_tool for process in devices.processes.values())
    for name, process in devices.processes.items():
        problem, arm = devices.problem(name, now_ns), process.arm
        if problem and process.device.settings.optional:
            continue
        if problem:
            yield problem
        elif process.device.kind == "camera":
            timing = process.facts().get("timing")
            if has_tool and timing and not timing["is_known"]:
                yield unknown_delay(name)
            if all(frame.dark for frame in devices.monitors[name].recent):
                fix = "uncover it, and check the light and its exposure"
                yield Problem("black", f"{name} shows only black", fix, name)
        if arm.gate == "latched":
            yield Problem(
                "latched",
                f"{name} is latched ({arm.gate_reason})",
                "run `recorder reset`, then `enable`",
                name,
            )
        elif process.device.moves and arm.gate == "disabled":
            yield Problem("disabled", f"{name} is not enabled", "run `recorder enable`", name)
        elif arm.homing:
            yield Problem("homing", f"{name} is on its way home", "wait for it", name)
        elif arm.leader and arm.leader.hold != "tracking" and arm.control == "teleop" and not by_client:
            is_released = arm.leader.hold == "released"
            fix = f"run `recorder clutch --arm {name}`" if is_released else "bring its leader to it, and wait"
            yield Problem("clutch", f"{name} is not following its leader", fix, name)


def disk_refusals(room: Room, min_free_gb: float) -> Iterator[Problem]:
    if (free_gb := room.free_bytes / 1e9) < min_free_gb:
        yield Problem(
            "full", f"the disk has {free_gb:.2f} GB free, under min_free_gb ({min_free_gb:g})", "make room"
        )
    if room.free_files < SPARE_FILES:
        what = f"the disk has inodes for only {room.free_files:.0f} more files"
        yield Problem("full", what, "delete some, or use another")
