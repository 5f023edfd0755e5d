"""The `recorder` command."""

import os
import sys

from recorder.schema.errors import UserError


def main(arguments: list[str] | None = None) -> None:
    # No command has large matrices, and BLAS's threads spin for a tenth of a second in every process.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        _dispatch(sys.argv[1:] if arguments is None else arguments)
    except BrokenPipeError:
        os._exit(1)
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)


def _dispatch(arguments: list[str]) -> None:
    if arguments in (["status"], ["status", "--json"]):  # importing Typer would take most of its time
        from recorder.cli.status import show_status

        show_status("--json" in arguments)
    else:
        from recorder.cli.app import app

        app(arguments, prog_name="recorder")
