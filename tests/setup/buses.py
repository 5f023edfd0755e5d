"""Commands that see a bench's servo buses where udev would put them."""

import os
import subprocess
import sys

import pytest

NEEDS_UNSHARE = pytest.mark.skipif(
    subprocess.run("unshare -rm true", shell=True, capture_output=True).returncode, reason="needs unshare -rm"
)
_OWN_DEV = """
dev=$(mktemp -d -p "$1") && shift && mount --rbind /dev "$dev" && mount -t tmpfs none /dev &&
ln -s "$dev"/* "$0/serial" /dev/ 2>/dev/null; exec "$@"
"""


def with_serial(bench, folder):
    """The start of a command line, which gives the rest a /dev of its own."""
    return ["unshare", "-rm", "sh", "-c", _OWN_DEV, bench.folder, folder]


def init(bench, folder, *acts):
    """Answers each instruction with the next act, and then ends the input. Gives the exit code and output."""
    command, acts, printed = (
        [*with_serial(bench, folder), sys.executable, "-m", "recorder", "init"],
        [*acts],
        "",
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=folder, env=os.environ | bench.env(), text=True, **pipes) as process:
        for line in process.stdout:
            printed += line
            if "press Enter" in line and acts:
                acts.pop(0)()
                print(file=process.stdin, flush=True)
            elif "press Enter" in line:
                process.stdin.close()
    return process.returncode, printed
