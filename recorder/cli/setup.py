"""`recorder init` and `recorder doctor`. Neither moves anything."""

import sys
from pathlib import Path
from typing import Annotated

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
) -> None:
    """Find the connected cameras and puck, and write a commented rig file."""
    import re
    import shlex

    from recorder.setup.new_rig import write_rig

    if robot is not None and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,252}", robot):
        raise typer.BadParameter("give one address or host name, with no port", param_hint="--robot")
    _clean_up_when_ended()
    has_arm = write_rig(out, robot, force=force, say=print, warn=_say)
    print(f"Wrote {out}. Next: recorder doctor --config {shlex.quote(str(out))}")
    if has_arm:
        print("The arm's box is small on purpose. Set the real one with `recorder calibrate workspace`.")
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
) -> None:
    """Check this machine and the rig, and give a fix for each failure."""
    import dataclasses
    import json
    import os

    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from recorder.setup.doctor import examine

    if config is None and os.path.lexists("rig.toml"):
        config = Path("rig.toml")
    _clean_up_when_ended()
    results = examine(config, wait_s=wait, say=_say)
    failures = sum(finding.status == "fail" for _, finding in results)
    if as_json:
        checks = [{"subject": subject, **dataclasses.asdict(finding)} for subject, finding in results]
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
