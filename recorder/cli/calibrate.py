"""`recorder calibrate`: measure a rig while the operator moves it. It moves nothing itself."""

import select
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from recorder.bus.control import ControlError, call
from recorder.bus.runtime import runtime_dir

app = typer.Typer(
    no_args_is_help=True, help="Measure camera latency, the workspace, or how an arm's servos sit."
)
Seconds = Annotated[float, typer.Option(min=1, max=600, help="How long to watch. Enter ends it sooner.")]
Arm = Annotated[str | None, typer.Option(help="The arm that is moved. Needed with two arms.")]
Write = Annotated[bool, typer.Option("--write", help="Put the result into the rig file.")]
Config = Annotated[Path | None, typer.Option(metavar="RIG", help="The file to write. Default: the daemon's.")]
RigFile = Annotated[Path, typer.Option("--config", metavar="RIG", help="The rig file.")]
Named = Annotated[str | None, typer.Option(metavar="NAME", help="Needed if the rig has two.")]


@app.command()
def latency(seconds: Seconds = 20, arm: Arm = None, write: Write = False, config: Config = None) -> None:
    """Measure each camera's latency_s against the arm."""
    from recorder.setup.latency import TooLittleMotion, estimate_delay

    status = call("status")
    arm, cameras = _choose_arm(status, arm), _names(status, "camera")
    if not cameras:
        raise ControlError("The rig has no camera to calibrate.")
    file = _file_to_write(status, config) if write else None
    watch = _watch([arm, *cameras], seconds, "Move the arm briskly back and forth, in view, with stops")
    arm_s, poses = watch.series(arm)
    results = {}
    for camera in cameras:
        try:
            frame_s, changes = watch.series(camera)
            found = estimate_delay(frame_s, changes, arm_s, poses.reshape(-1, 6)[:, :3])
        except TooLittleMotion as why:
            print(f"{camera}: {why}", file=sys.stderr)
            continue
        before_s = status["devices"][camera]["latency_s"]  # already taken off the frames' times
        results["devices", camera, "latency_s"] = latency_s = round(before_s + found.delay_s, 3)
        print(
            f"{camera}: latency_s = {latency_s} (± {found.uncertainty_s * 1e3:.1f} ms; it was {before_s:g})"
        )
    _write(file, results)
    if len(results) < len(cameras):
        raise typer.Exit(1)


@app.command()
def workspace(seconds: Seconds = 60, arm: Arm = None, write: Write = False, config: Config = None) -> None:
    """Take the workspace box from where the tool goes, and the home pose from where it ends."""
    from recorder.setup import calibration

    status = call("status")
    arm = _choose_arm(status, arm)
    if not status["devices"][arm].get("was_enabled"):
        raise ControlError(f"Run `recorder enable` first: until then {arm} may report another tool's pose.")
    file = _file_to_write(status, config) if write else None
    _, poses = _watch([arm], seconds, "Take the tool to the box's extremes, then to home").series(arm)
    values, widened = calibration.workspace(poses) if len(poses) else ({}, list("xyz"))
    if len(widened) == 3:
        raise ControlError("There was too little motion to make a box. Move the tool while this runs.")
    if call("describe")["arms"][arm]["action"] == "joint":
        values["home_joint_rad"] = [round(angle, 4) for angle in call("status")["devices"][arm]["joint"]]
    print(f"[devices.{arm}.safety]", *(f"{key} = {value}" for key, value in values.items()), sep="\n")
    if widened:
        print(f"The tool hardly moved in {' and '.join(widened)}, so the box is 2 cm across there.")
    _write(file, {("devices", arm, "safety", key): value for key, value in values.items()})


@app.command()
def leader(config: RigFile = Path("rig.toml"), device: Named = None, write: Write = False) -> None:
    """Find a leader arm's offsets, signs and ranges, step by step. Stop the daemon first."""
    _guide("leader", config, device, write)


@app.command()
def follower(config: RigFile = Path("rig.toml"), device: Named = None, write: Write = False) -> None:
    """The same for a follower made of servos, which is moved by hand while it is limp."""
    _guide("arm", config, device, write)


def _guide(kind: str, file: Path, name: str | None, write: bool) -> None:
    import tomlkit

    from recorder.rig.file import load_rig
    from recorder.setup import guided

    device = guided.choose_device(load_rig(file, Path()), kind, name)
    values = guided.calibrate(device)
    print(f"[devices.{device.name}]\n{tomlkit.dumps(values)}", end="")
    _write(file if write else None, {("devices", device.name, key): value for key, value in values.items()})


def _names(status: dict[str, Any], kind: str) -> list[str]:
    return [name for name, device in status["devices"].items() if device["kind"] == kind]


def _choose_arm(status: dict[str, Any], arm: str | None) -> str:
    arms = _names(status, "arm")
    if not arms:
        raise ControlError("The rig has no arm, and calibration needs one.")
    if arm in arms or (arm is None and len(arms) == 1):
        return arm or arms[0]
    raise typer.BadParameter(f"give --arm, one of: {', '.join(arms)}")


def _file_to_write(status: dict[str, Any], config: Path | None) -> Path:
    from recorder.cli.run import bundled
    from recorder.rig.file import load_rig

    file = config or Path(status["rig_file"])
    if file.resolve() == bundled("sim.toml").resolve():
        raise ControlError(f"The bundled rig is not yours to change. Copy {file}, and run with --config.")
    load_rig(file, Path())  # before the operator spends any time
    return file


def _watch(names: list[str], seconds: float, what_to_do: str) -> Any:
    import msgspec

    from recorder.schema.streams import Stream
    from recorder.setup.calibration import Watch

    def entered() -> bool:
        return (
            sys.stdin.isatty()
            and bool(select.select([sys.stdin], [], [], 0)[0])
            and bool(sys.stdin.readline())
        )

    print(f"{what_to_do}. Watching for {seconds:g} s.", flush=True)
    watch = Watch(msgspec.convert(call("describe")["streams"], list[Stream]))
    watch.listen(runtime_dir(), names, seconds, entered)
    return watch


def _write(file: Path | None, values: dict[Any, Any]) -> None:
    from recorder.rig.edit import set_values

    if file and values:
        set_values(file, values)
        print(f"Wrote {file}. Restart the daemon to use it.")
    elif values:
        print("Add --write to put this into the rig file.")
