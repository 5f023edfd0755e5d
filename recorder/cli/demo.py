"""`recorder demo`: the real daemon on a simulated rig, driven through its control socket."""

import contextlib
import math
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from recorder.bus.control import ControlError, call
from recorder.cli.control import verdict
from recorder.cli.run import bundled

_TASK_TIMEOUT_S = 20.0


def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The dataset to make or add to.")] = Path(
        "recorder-demo"
    ),
    config: Annotated[Path | None, typer.Option(metavar="RIG", help="Another simulated rig.")] = None,
    episodes: Annotated[int, typer.Option(min=1, max=100_000, metavar="N")] = 3,
    seconds: Annotated[
        float | None, typer.Option(min=0.1, max=86_400, metavar="S", help="Default: until the task is done.")
    ] = None,
) -> None:
    """Record episodes on a simulated rig with a scripted operator, then verify and summarise them."""
    from recorder.cli.dataset import verify
    from recorder.rig.file import load_rig
    from recorder.setup.alignment import timing_lines
    from recorder.setup.own_daemon import running_daemon
    from recorder.store import ReplayBuffer

    if seconds is not None and math.isnan(seconds):
        raise typer.BadParameter("--seconds must be a number")
    rig = load_rig(config or bundled("demo.toml"), out)
    if real := [arm.name for arm in rig.movers if not arm.description.simulated]:
        raise ControlError(
            f"The demo enables arms by itself, and {real[0]} is a real one. Use `recorder run`."
        )
    print(f"Starting {', '.join(rig.devices)}", flush=True)
    statuses = []
    with running_daemon(rig.file, out) as folder:
        for _ in range(episodes):
            episode = _record(folder, seconds)
            statuses.append(episode["status"])
            print(verdict(episode) if "steps" in episode else episode["reason"], flush=True)
    path = Path(rig.dataset.path)
    verify(str(path))
    print("\n".join(timing_lines(ReplayBuffer(path), rig)))
    print(f"The dataset is in {path}")
    if bad := episodes - statuses.count("complete"):
        raise ControlError(f"{bad} of {episodes} episodes did not complete; the reasons are above.")


def _record(folder: Path, seconds: float | None) -> dict[str, Any]:
    from recorder.setup.own_daemon import wait

    def arms() -> list[dict[str, Any]]:
        return [device for device in call("status", folder)["devices"].values() if "gate" in device]

    def enable() -> None:
        call("enable", folder)
        if any(arm["leader"] and arm["leader"]["hold"] == "released" for arm in arms()):
            call("clutch", folder)
        wait(lambda: all(arm["leader"]["hold"] == "tracking" for arm in arms() if arm["leader"]), 5)

    def begin() -> bool:
        with contextlib.suppress(ControlError):
            call("reset", folder)
            enable()
            return bool(call("start", folder, task="push the block to the goal"))
        return False

    def solved() -> int:
        return sum(arm.get("solved", 0) for arm in arms())

    def ended() -> bool:
        return call("status", folder)["state"] != "recording"

    wait(lambda: not any(arm.get("at_goal") for arm in arms()), 5)
    if not wait(begin, 10):
        enable()
        call("start", folder)  # a refusal here raises, and tells the user why no episode can start
    before = solved()
    if seconds is None and arms():
        wait(lambda: ended() or solved() > before, _TASK_TIMEOUT_S)
    else:
        until_s = time.monotonic() + (seconds or 3.0)
        wait(ended, until_s - time.monotonic() - 0.06)
        time.sleep(0 if ended() else max(until_s - time.monotonic(), 0))
    try:
        return call("stop", folder, outcome="success" if solved() > before else None)
    except ControlError:
        return call("status", folder)["last_episode"]
