"""The `recorder` command."""

import os
import sys


def main() -> None:
    from recorder.cli.app import app

    try:
        app(prog_name="recorder")
    except BrokenPipeError:
        os._exit(1)
    except Exception as error:
        if not _is_for_the_user(error):
            raise
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)


def _is_for_the_user(error: Exception) -> bool:
    # By module, so that quick commands need not import every package for its error class.
    return isinstance(error, OSError) or type(error).__module__.startswith("recorder.")
