"""`recorder install-service`: write the systemd unit and udev rules for one rig."""

import itertools
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from recorder.cli.run import bundled
from recorder.schema.words import without_secrets
from recorder.setup.service import access_problems, account_for, key_problems, needs_of, plan
from recorder.setup.unit_needs import ServiceError, s3_server


def install_service(
    config: Annotated[Path, typer.Option(metavar="RIG", help="The rig file.")],
    user: Annotated[bool, typer.Option("--user", help="A user service, not a system one.")] = False,
    run_as: Annotated[
        str | None, typer.Option(metavar="NAME", help="The system service's account. Default: yours.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the files; write nothing.")] = False,
    root: Annotated[Path | None, typer.Option(metavar="DIR", help="Write below this folder.")] = None,
    s3_endpoint: Annotated[
        str | None, typer.Option(metavar="URL", help="The S3 server, or amazon. Default: AWS_ENDPOINT_URL.")
    ] = None,
) -> None:
    """Write the systemd unit and udev rules for a rig."""
    if user and run_as is not None:
        raise typer.BadParameter("a user service runs as you; give --user or --run-as, not both")
    account, rig = account_for(run_as, user), config.expanduser().absolute()
    needs = needs_of(rig, account, s3_endpoint)
    files, commands = plan(bundled("."), rig, needs, account, user)
    for path, text in files.items():
        target = root / path.relative_to("/") if root else path
        print(f"==> {target} <==\n{text}" if dry_run else _write(target, text))
    print(f"The service runs as {account.name} and records into {needs.dataset}.")
    problems = access_problems(account, rig, needs)
    if needs.bucket:
        server = s3_server(needs.variables, account.home) or "Amazon"
        print(without_secrets(f"It sends to {needs.bucket} at {server}."))
        problems += key_problems(account)
    for problem in problems:
        print(f"warning: {problem}", file=sys.stderr)
    print("Next:", *commands, sep="\n  ")


def _write(path: Path, text: str) -> str:
    """Replace a file in one step, and keep a different one under a name that systemd and udev ignore."""
    from recorder.store.whole.bulk import replacing

    report = f"Wrote {path}"
    try:
        if path.is_file() and path.read_bytes() == text.encode():
            return f"Unchanged: {path}"
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            draft.write_bytes(text.encode())
            draft.chmod(0o644)
            if os.path.lexists(path):
                names = (f"{path}.~{number}~" for number in itertools.count(1))
                kept = next(name for name in names if not os.path.lexists(name))
                os.link(path, kept, follow_symlinks=False)
                report += f" (the earlier one is now {kept})"
    except OSError as error:
        fix = " Use sudo, or --user." if isinstance(error, PermissionError) else ""
        raise ServiceError(f"Cannot write {path} ({error.strerror}).{fix}") from error
    return report
