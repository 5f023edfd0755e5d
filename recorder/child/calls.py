"""Call functions in a child process, one after another, and get their results."""

import contextlib
import json
import os
import pkgutil
import socket
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_type_hints

from recorder import child
from recorder.schema.errors import UserError

_OUTPUT_BYTES, _OUTPUT_LINES = 2000, 4


class ChildError(UserError):
    """A child process did not start, ended, or gave no answer in time."""


class Callee:
    """A child that answers calls. They have a socket to themselves, so a library may print what it likes."""

    def __init__(self, python: Path | None = None, *, in_terminal: bool = False) -> None:
        self._python, self._in_terminal = python, in_terminal
        self._subject = str(python or "The driver's process")
        with contextlib.ExitStack() as undo:
            self._link, theirs = socket.socketpair()
            undo.enter_context(self._link)
            self._replies = undo.enter_context(self._link.makefile("rb"))
            self._output = undo.enter_context(open(os.memfd_create("output"), "rb"))
            streams: dict[str, Any] = (
                {"place": "foreground", "stdin": None}
                if in_terminal
                else {"stdout": self._output, "stderr": self._output}
            )
            try:
                with theirs:
                    fd = theirs.fileno()
                    self._child = child.start(f"{__name__}:answer", fd, python=python, fds=[fd], **streams)
            except OSError as error:
                raise ChildError(f"{self._subject} cannot be run ({error.strerror}).") from error
            self._files = undo.pop_all()

    def call(self, function: str, *arguments: Any, returns: Any, timeout_s: float | None) -> Any:
        """A UserError there is raised here."""
        self._link.settimeout(timeout_s)
        line = b""
        try:
            self._link.sendall(child.packed([function, arguments]))
            line = self._replies.readline()
        except TimeoutError:
            child.stop(self._child)
            raise ChildError(f"{self._subject} gave no answer in {timeout_s:g} s.{self._said()}") from None
        except ConnectionError:
            pass
        if not line.endswith(b"\n"):
            child.stop(self._child, 2)
            why = child.why_ended(self._subject, self._child.returncode or 0, self._python)
            raise ChildError(
                why.what if why.fix else f"{why.what}, with no answer.{self._said()}", fix=why.fix
            )
        value, refusal = json.loads(line)
        if refusal:
            raise UserError(refusal[0], fix=refusal[1])
        return child.unpacked(value, returns)

    def _said(self) -> str:
        fd = self._output.fileno()
        tail = os.pread(fd, _OUTPUT_BYTES, max(os.fstat(fd).st_size - _OUTPUT_BYTES, 0))
        lines = tail.decode(errors="replace").strip().splitlines()[-_OUTPUT_LINES:]
        return "\n  ".join([" Its last output was:", *lines]) if lines else ""

    def close(self) -> None:
        self._files.close()
        child.stop(self._child, 2 if self._in_terminal else 0)  # after Ctrl-C, it has a device to close


def call_by_name(name: str, arguments: Sequence[Any]) -> Any:
    function = pkgutil.resolve_name(name)
    return function(*map(child.unpacked, arguments, get_type_hints(function).values()))


def answer(fd: int) -> None:
    """The child's side of a Callee."""
    os.set_inheritable(fd, False)  # a library's own helper would hide our end from the parent
    link = socket.socket(fileno=fd)
    try:
        for line in link.makefile("rb"):
            try:
                reply = [call_by_name(*json.loads(line)), None]
            except UserError as error:
                reply = [None, [error.what, error.fix]]
            sys.stdout.flush()
            link.sendall(child.packed(reply))
    except KeyboardInterrupt:
        pass
    except Exception:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)  # vendor destructors hang or crash
