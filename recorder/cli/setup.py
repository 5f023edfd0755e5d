"""`recorder init`, `doctor` and `headset`. Only `doctor --move` moves anything."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red", "skip": None}


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _clean_up_when_ended() -> None:
    import signal

    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))


def init(
    out: Annotated[Path, typer.Option(metavar="RIG", help="The rig file to write.")] = Path("rig.toml"),
    robot: Annotated[
        str | None, typer.Option(metavar="HOST", help="The robot's address. It is only listened to.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
    ros2: Annotated[bool, typer.Option("--ros2", help="List the ROS 2 topics, and use those.")] = False,
) -> None:
    """Find the connected cameras, puck and servo buses, and write a commented rig file."""
    import re
    import shlex

    from recorder.setup.new_rig import write_rig, write_ros_rig

    if robot is not None and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,252}", robot):
        raise typer.BadParameter("give one address or host name, with no port", param_hint="--robot")
    if ros2 and robot:
        raise typer.BadParameter("with --ros2 the arm is found by its topics; leave out --robot")
    _clean_up_when_ended()
    if ros2:
        write_ros_rig(out, force=force, say=print, warn=_say)
    has_arm = not ros2 and write_rig(out, robot, force=force, say=print, warn=_say)
    print(f"Wrote {out}. Next: recorder doctor --config {shlex.quote(str(out))}")
    if has_arm:
        print("The arm's box is only a start. Set the real one with `recorder calibrate workspace`.")
    elif robot:
        _say(f"error: no robot answered at {robot}, so the arm's table is left as comments.")
        raise typer.Exit(1)


def doctor(
    config: Annotated[
        Path | None, typer.Option(metavar="RIG", help="The rig file. Default: ./rig.toml, if there is one.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    wait: Annotated[
        int, typer.Option(min=0, max=120, metavar="SECONDS", help="How long to wait for the puck; 0 skips.")
    ] = 10,
    move: Annotated[
        bool, typer.Option("--move", help="Then prove the rig with small, slow motions.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Move without asking first.")] = False,
    report: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Where --move writes its report. Default: a new file here."),
    ] = None,
    drawing: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Where the rig is drawn, as a PNG. Default: a temporary file."),
    ] = None,
) -> None:
    """Check this machine and the rig, and give a fix for each failure."""
    import json
    import os

    from recorder.setup.doctor.checks import examine

    if config is None and os.path.lexists("rig.toml"):
        config = Path("rig.toml")
    _clean_up_when_ended()
    if (yes or report) and not move:
        raise typer.BadParameter("--yes and --report go with --move")
    if move:
        report = _prepare_to_move(config, yes, report)
    results = examine(config, wait_s=0 if move else wait, say=_say, drawing=drawing and drawing.expanduser())
    if move and config and report:
        results = _move(config, results, wait, yes, report)
    failures = sum(finding.status == "fail" for _, finding in results)
    if as_json:
        checks = _as_checks(results)
        print(json.dumps({"ok": not failures, "rig": config and str(config), "checks": checks}, indent=2))
    else:
        for subject, finding in results:
            status = typer.style(finding.status.ljust(4), fg=_COLOURS[finding.status])
            typer.echo(f"{status}  {subject} {finding.check}: {finding.text}".replace("\n", "\n      "))
            if finding.fix:
                print(f"      fix: {finding.fix}")
        print(f"{failures} of {len(results)} checks failed." if failures else "No check failed.")
    if failures:
        raise typer.Exit(1)


def headset() -> None:
    """Let a VR headset in: open the running rig's page on it by USB, or give a short address for Wi-Fi."""
    from recorder.bus.control import call
    from recorder.bus.runtime import runtime_dir
    from recorder.console.headset.invitation import LIFE_S, invite
    from recorder.schema.errors import UserError
    from recorder.setup.headset import NO_NETWORK, open_by_usb

    call("status")  # which says what to do if no daemon runs, or if it is not ours to use
    invitation = invite(runtime_dir())
    if not invitation.urls:
        raise UserError(NO_NETWORK.text, fix=NO_NETWORK.fix)
    if invitation.fingerprint is None:
        open_by_usb(invitation.port, *invitation.urls.values())
        print("The headset was asked to open the page. If its browser does not show it, enter this there:")
    else:
        print("The browser will warn of this rig's own certificate. Go on if its SHA-256 fingerprint is")
        print(f"  {invitation.fingerprint}\nEnter the address that is on the headset's network:")
    for interface, url in invitation.urls.items():
        print(f"  {url}  {interface}".rstrip())
    print(f"It works once, within {LIFE_S // 60} minutes.")


def _as_checks(results: list[Any]) -> list[dict[str, Any]]:
    import dataclasses

    return [{"subject": subject, **dataclasses.asdict(finding)} for subject, finding in results]


def _prepare_to_move(config: Path | None, yes: bool, report: Path | None) -> Path:
    """Refuse what is wrong with the command before anything is opened. Returns the report's path."""
    import os
    import time

    if config is None:
        raise typer.BadParameter("--move needs a rig file: give --config, or run `recorder init`")
    if not yes and not sys.stdin.isatty():
        raise typer.BadParameter("--move asks first, and there is no terminal; in a script, add --yes")
    report = (report or Path(time.strftime("recorder-report-%Y%m%d-%H%M%S.json"))).expanduser()
    if os.path.lexists(report) or not os.path.isdir(report.parent) or not os.access(report.parent, os.W_OK):
        raise typer.BadParameter(f"{report} must be a new file in a folder that you can write to")
    return report


def _move(config: Path, results: list[Any], wait_s: int, yes: bool, report: Path) -> list[Any]:
    from recorder.device import Finding
    from recorder.rig.edit import set_values
    from recorder.rig.file import load_rig
    from recorder.setup.doctor.move_check import measured_keys, prove, question, write_report

    evidence: dict[str, Any] = {}
    rig = load_rig(config)
    results = [result for result in results if (result[1].check, result[1].status) != ("input", "skip")]
    if any(finding.status == "fail" for _, finding in results):
        results.append(("rig", Finding("move", "skip", "nothing was moved, since a check has failed")))
    elif rig.of_kind("arm") and not rig.movers:
        return [*results, ("rig", Finding("move", "skip", "another program drives the arms"))]
    elif yes or not rig.of_kind("arm") or typer.confirm(question(rig), err=True):
        found, evidence = prove(rig, wait_s, _say)
        results += found
    else:
        return [*results, ("rig", Finding("move", "skip", "nothing was moved, as you asked"))]
    write_report(report, rig, _as_checks(results), evidence)
    _say(f"The report is in {report}. Attach it to any bug that you report.")
    if (keys := measured_keys(evidence)) and not yes:
        for (_, camera, key), value in keys.items():
            _say(f"Measured for {camera}: {key} = {value}")
        if typer.confirm(f"Write that into {config}?", err=True):
            set_values(config, keys)
            _say(f"Wrote {config}. If the daemon is running, restart it.")
    return results
