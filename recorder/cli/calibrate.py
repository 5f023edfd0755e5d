"""`recorder calibrate`: measure a rig while the operator moves it. Only `--move` moves it."""

import select
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from recorder.bus.control import ControlError, call
from recorder.bus.runtime import runtime_dir

app = typer.Typer(
    no_args_is_help=True,
    help="Measure cameras' poses and latency, the arms' bases, the workspace, or how an arm's servos sit.",
)
Seconds = Annotated[float, typer.Option(min=1, max=600, help="How long to watch. Enter ends it sooner.")]
Arm = Annotated[str | None, typer.Option(help="The arm that is moved. Needed with two arms.")]
Write = Annotated[bool, typer.Option("--write", help="Put the result into the rig file.")]
Config = Annotated[Path | None, typer.Option(metavar="RIG", help="The file to write. Default: the daemon's.")]
RigFile = Annotated[Path, typer.Option("--config", metavar="RIG", help="The rig file.")]
Square = Annotated[float, typer.Option(min=5, max=500, help="A square of the board, as printed.")]
Move = Annotated[bool, typer.Option("--move", help="Let the arm make small motions by itself.")]
Yes = Annotated[bool, typer.Option("--yes", help="Move without asking.")]
Named = Annotated[str | None, typer.Option(metavar="NAME", help="Needed if the rig has two.")]
_say = partial(print, flush=True)


@app.command()
def latency(seconds: Seconds = 20, arm: Arm = None, write: Write = False, config: Config = None) -> None:
    """Measure each camera's latency_s against the arm."""
    from recorder.schema.cameras import mount_of
    from recorder.schema.episodes.handheld import is_handheld
    from recorder.setup.latency import TooLittleMotion

    status = call("status")
    settings = call("describe")["settings"]
    handheld = [name for name, keys in settings.items() if is_handheld(keys)]
    arm, cameras = _choose_arm(status, arm, handheld), _names(status, "camera")
    mounts = {camera: mount_of(settings, camera) for camera in cameras}
    for camera in (camera for camera in mounts if mounts[camera] not in (None, arm)):
        print(f"{camera} is on {mounts[camera]}, so measure it with --arm {mounts[camera]}.")
        cameras.remove(camera)
    if not cameras:
        raise ControlError("The rig has no camera to calibrate.")
    file = _file_to_write(status, config) if write else None
    what_to_do = f"Move {arm if handheld else 'the arm'} briskly back and forth, in view, with stops"
    watch = _watch([arm, *cameras], seconds, what_to_do)
    results, facts, has_failed = dict[Any, Any](), call("facts"), False
    for camera in cameras:
        try:
            keys, found = watch.latency(camera, arm, facts[camera])
        except TooLittleMotion as why:
            print(f"{camera}: {why}", file=sys.stderr)
            has_failed = True
            continue
        results |= {("devices", camera, key): value for key, value in keys.items()}
        print(
            f"{camera}: latency_s = {keys['latency_s']} (± {found.uncertainty_s * 1e3:.1f} ms; it was "
            f'{facts[camera]["timing"]["latency_s"]:g}), with latency_from = "{keys["latency_from"]}"'
        )
    _write(file, results)
    if has_failed:
        raise typer.Exit(1)


@app.command()
def board(out: Annotated[Path, typer.Option(metavar="FILE", help="A new PDF or PNG.")]) -> None:
    """Write the board that `calibrate cameras` and `calibrate bases` look for."""
    from recorder.setup.cameras.printout import write_board

    write_board(out)
    print(f"Wrote {out}. Print it at actual size, measure its line, and glue it to something flat and stiff.")


@app.command()
def cameras(
    square_mm: Square = 35,
    move: Move = False,
    write: Write = False,
    check: Annotated[bool, typer.Option("--check", help="Compare with the rig file's poses.")] = False,
    yes: Yes = False,
    camera: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this one; repeatable.")
    ] = None,
    intrinsics: Annotated[
        bool, typer.Option("--intrinsics", help="Measure the lens, even if known.")
    ] = False,
    seconds: Seconds = 600,
    arm: Arm = None,
    config: Config = None,
) -> None:
    """Find where each camera is. Lay the board down for a wrist camera; fix it to the tool for the rest."""
    if check and write:
        raise typer.BadParameter("give --check or --write, not both")
    status = call("status")
    arm, file = _choose_arm(status, arm), _file_to_write(status, config) if write else None
    run = _view_board(
        arm, move=move, yes=yes, seconds=seconds, names=camera or (), intrinsics=intrinsics, check=check
    )
    run.solve(square_mm / 1000)
    for failure in run.failures:
        print(failure, file=sys.stderr)
    if not check:
        _write(file, run.rig_values(file))
    if run.failures:
        raise typer.Exit(1)


def _view_board(
    arm: str,
    *,
    move: bool,
    yes: bool,
    seconds: float,
    names: Sequence[str] = (),
    intrinsics: bool = False,
    check: bool = False,
) -> Any:
    """A CameraCalibration that has its views. The rig's other arms need not be enabled."""
    from recorder.client import Client
    from recorder.client.terminal import agree
    from recorder.setup.cameras.command import TOUR, CameraCalibration

    if (status := call("status")).get("episode"):
        raise ControlError("An episode is being recorded. Stop it first.")
    if move:
        _check_driven(status, arm)
    if status["devices"][arm].get("gate", "enabled") != "enabled":
        enable = "recorder enable" + f" --arm {arm}" * (len(_names(status, "arm")) > 1)
        raise ControlError(f"Run `{enable}` first: until then {arm} may report another tool's pose.")
    with Client(only=arm) as client:
        run = CameraCalibration(client, _running_rig(status, client), arm, names, intrinsics, check, _say)
        if move:
            _say(TOUR.format(arm))
            if not yes:
                agree("The space round it must be clear.")
            run.take_tour()
        else:
            _say(
                "Move and turn the tool to many poses, and hold it still for a second at each. Enter ends it."
            )
            run.collector.watch(seconds, _entered)
    return run


@app.command()
def bases(
    points: Annotated[int, typer.Option(min=5, max=50, help="How many points each arm touches.")] = 12,
    board: Annotated[bool, typer.Option("--board", help="Use the board and the cameras instead.")] = False,
    square_mm: Square = 35,
    move: Move = False,
    write: Write = False,
    yes: Yes = False,
    seconds: Seconds = 600,
    config: Config = None,
) -> None:
    """Find where the arms' bases stand. Each arm in turn touches the same points, or shows the board."""
    from recorder.rig.file import load_rig
    from recorder.schema.world import ORIGIN
    from recorder.setup.bases import (
        FIRST_ROUND,
        SECOND_ROUND,
        how_to_enable,
        landmarks,
        rig_values,
        touched,
        typed,
    )
    from recorder.vision.bases import from_landmarks, from_points

    if move and not board:
        raise typer.BadParameter("--move goes with --board")
    if len(arms := _names(status := call("status"), "arm")) < 2:
        raise ControlError("This relates two arms or more. A lone arm's base is the world's origin.")
    file = _file_to_write(status, config) if write else None
    # The obstacles of the file that is written are in the world that its own first arm fixes.
    first = load_rig(file or Path(status["rig_file"]), Path()).devices.get(arms[0])
    anchor = getattr(first and first.settings, "base_pose", None) or ORIGIN

    def one_round(arm: str, prompt: str) -> Any:
        while not yes:
            typed(prompt, _say)
            if call("status")["devices"][arm].get("gate", "enabled") == "enabled":
                break
        return _view_board(arm, move=move, yes=yes, seconds=seconds)

    def view(arm: str) -> Any:
        run = one_round(arm, FIRST_ROUND.format(how_to_enable(arm)))
        if not yes:  # a script has nobody to drive the arm elsewhere
            for name, views in one_round(arm, SECOND_ROUND.format(arm)).collector.views.items():
                run.collector.views[name] += views
        run.solve(square_mm / 1000)
        return landmarks(run)

    if board:
        _say("Until the end, move no fixed camera, nor a board that lies on the table.")
        seen = view(arms[0])
        fits = {arm: from_landmarks(seen, view(arm)) for arm in arms[1:]}
    else:
        _say(f"Scatter {points} numbered marks far apart. Tilt the tool differently as its tip touches each.")
        marks = touched(arms[0], points, _say, may_add=True)
        fits = {arm: from_points(marks, touched(arm, len(marks), _say)) for arm in arms[1:]}
    _write(file, rig_values(arms[0], anchor, fits, _say))


def _running_rig(status: dict[str, Any], client: Any) -> Any:
    """The rig file may have been written since the daemon read it. Only new calibrations may differ."""
    from recorder.rig.file import load_rig

    def shapes(devices: dict[str, Any]) -> dict[str, Any]:
        keys = ("driver", "width", "height", "crop", "store_size", "mount", "action")
        return {name: [each.get(key) for key in keys] for name, each in devices.items()}

    rig = load_rig(Path(status["rig_file"]), Path())
    if shapes(rig.resolved()["devices"]) != shapes(client.settings):
        raise ControlError(f"The devices in {rig.file} have changed since the daemon started. Restart it.")
    return rig


@app.command()
def workspace(seconds: Seconds = 60, arm: Arm = None, write: Write = False, config: Config = None) -> None:
    """Take the workspace box from where the tool goes, and the home pose from where it ends."""
    from recorder.setup import calibration

    status = call("status")
    arm = _choose_arm(status, arm)
    _check_driven(status, arm)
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


def _check_driven(status: dict[str, Any], arm: str) -> None:
    if "gate" not in status["devices"][arm]:
        raise ControlError(f"Another program drives {arm}, so the recorder neither moves nor limits it.")


def _choose_arm(status: dict[str, Any], arm: str | None, handheld: Sequence[str] = ()) -> str:
    import msgspec

    from recorder.schema.streams import Stream, pose_field

    arms = [*_names(status, "arm"), *handheld]
    if not arms:
        raise ControlError("The rig has no arm, and calibration needs one.")
    if arm not in arms and (arm is not None or len(arms) > 1):
        raise typer.BadParameter(f"give --arm, one of: {', '.join(arms)}")
    if not pose_field(msgspec.convert(call("describe")["streams"], list[Stream]), arm or arms[0]):
        raise ControlError("Calibration needs the tool's pose. Give the arm a `urdf` and a `tool_link`.")
    return arm or arms[0]


def _file_to_write(status: dict[str, Any], config: Path | None) -> Path:
    from recorder.cli.run import bundled
    from recorder.rig.file import load_rig

    file = config or Path(status["rig_file"])
    if file.resolve() == bundled("sim.toml").resolve():
        raise ControlError(f"The bundled rig is not yours to change. Copy {file}, and run with --config.")
    load_rig(file, Path())  # before the operator spends any time
    return file


def _entered() -> bool:
    return (
        sys.stdin.isatty() and bool(select.select([sys.stdin], [], [], 0)[0]) and bool(sys.stdin.readline())
    )


def _watch(names: list[str], seconds: float, what_to_do: str) -> Any:
    import msgspec

    from recorder.schema.cameras import mount_of
    from recorder.schema.streams import Stream
    from recorder.setup.calibration import Watch

    print(f"{what_to_do}. Watching for {seconds:g} s.", flush=True)
    rig = call("describe")
    mounted = [name for name in names if mount_of(rig["settings"], name)]
    watch = Watch(msgspec.convert(rig["streams"], list[Stream]), mounted)
    watch.listen(runtime_dir(), names, seconds, _entered)
    return watch


def _write(file: Path | None, values: dict[Any, Any]) -> None:
    from recorder.rig.edit import set_values

    if file and values:
        set_values(file, values)
        print(f"Wrote {file}. Restart the daemon to use it.")
    elif values:
        print("Add --write to put this into the rig file.")
