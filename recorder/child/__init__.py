"""The one way to run a child process: a function of ours, in this interpreter or in another one.

A child ends with the thread that started it. Its arguments are typed, and stay off its command line.
"""

import contextlib
import ctypes
import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec

from recorder.child import guest
from recorder.schema.problems import Problem

# foreground: Ctrl-C reaches it, it may read the terminal, and it is asked to end, not killed, if we die.
# beside: Ctrl-C is for us, so that we can stop our children in the right order.
# background: the same, and it gets the CPU and the disk last.
Place = Literal["foreground", "beside", "background"]
Child = subprocess.Popen[bytes]
# Our processes already use the cores, and a library's idle workers would spin.
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1")
_PR_SET_PDEATHSIG = 1
_INSTALL = "In the checkout that this recorder was installed from, run: {} -m pip install ."


def start(
    function: str,
    *arguments: Any,
    name: str = "",
    python: Path | None = None,
    place: Place = "beside",
    fds: Sequence[int] = (),
    env: Mapping[str, str] | None = None,
    stdin: Any = subprocess.DEVNULL,
    stdout: Any = None,
    stderr: Any = None,
) -> Child:
    """Run `module:function`, whose annotations say what the arguments become. `name` is for `ps`."""
    command = [str(python), guest.__file__] if python else [sys.executable, "-m", __name__]
    with open(os.memfd_create("arguments"), "w+b") as file:
        file.write(packed([os.getpid(), place, arguments]))
        file.seek(0)
        return subprocess.Popen(
            [*command, str(file.fileno()), function, name],
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            pass_fds=[file.fileno(), *fds],
            env={**(_without_our_packages() if python else os.environ), **ONE_THREAD, **(env or {})},
        )


def run_program(command: Sequence[str], given: str, timeout_s: float) -> tuple[int, str]:
    """Run a short command that is not ours. Returns its exit code, and what it said on stderr."""
    done = subprocess.run(command, input=given, capture_output=True, text=True, timeout=timeout_s)
    return done.returncode, done.stderr


def _without_our_packages() -> dict[str, str]:
    """Our folder leaves PATH too, or a script that runs `python3` would find our interpreter again."""
    env = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "PYTHONHOME")}
    ours = [os.path.join(env.pop(key), "bin") for key in ("VIRTUAL_ENV", "CONDA_PREFIX") if key in env]
    return env | {"PATH": os.pathsep.join(folder for folder in os.get_exec_path() if folder not in ours)}


def stop(child: Child, patience_s: float = 0.0) -> None:
    """Give it that long to end, and then kill it."""
    try:
        child.wait(max(patience_s, 0))
    except subprocess.TimeoutExpired:
        child.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # it may be stuck in the kernel
            child.wait(0.5)


def why_ended(subject: str, code: int, python: Path | None = None) -> Problem:
    """An exit code in words, as in "its driver exited with code 1"."""
    if python and code == guest.NO_PACKAGE:
        return Problem("down", f"{python} has no robot-recorder installed.", _INSTALL.format(python))
    if python and code == guest.OTHER_RELEASE:
        what = f"{python} has another release of robot-recorder: its code differs from this one's."
        return Problem("down", what, _INSTALL.format(python))
    if python and code == guest.OTHER_PARENT:
        what = f"{python} starts Python as a further process, which our signals would not reach."
        return Problem("down", what, 'End that script with: exec python3 "$@"')
    if code < 0:
        return Problem("down", f"{subject} was ended by signal {-code} ({signal.strsignal(-code)})")
    return Problem("down", f"{subject} exited with code {code}")


def on_parent_death(number: signal.Signals) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(number), 0, 0, 0)


def packed(value: Any) -> bytes:
    """One line of JSON, in Python's dialect, which keeps an infinite limit."""

    def plain(each: Any) -> Any:
        return each.tolist() if hasattr(each, "tolist") else os.fspath(each)

    return json.dumps(msgspec.to_builtins(value, str_keys=True, enc_hook=plain)).encode() + b"\n"


def unpacked(value: Any, kind: Any) -> Any:
    """A part of what `json.loads` gave for a packed line, as the type that it was."""
    return msgspec.convert(value, kind, str_keys=True, dec_hook=lambda wanted, each: wanted(each))
