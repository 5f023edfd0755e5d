"""The `recorder` command."""

import os
import sys


def main() -> None:
    try:
        _dispatch(sys.argv[1:])
    except BrokenPipeError:
        os._exit(1)
    except Exception as error:
        if not _is_for_the_user(error):
            raise
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)


def _dispatch(arguments: list[str]) -> None:
    if arguments in (["status"], ["status", "--json"]):  # importing Typer would take most of its time
        from recorder.cli.status import show_status

        show_status("--json" in arguments)
    else:
        from recorder.cli.app import app

        app(prog_name="recorder")


def _is_for_the_user(error: Exception) -> bool:
    # By module, so that quick commands need not import every package for its error class.
    return isinstance(error, OSError) or type(error).__module__.startswith("recorder.")
