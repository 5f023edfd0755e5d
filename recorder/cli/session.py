"""`recorder session`: a live terminal view, with the web console's keys."""

import contextlib
import os
import select
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

import typer

from recorder.bus.control import ControlError, NoDaemon, call
from recorder.cli.status import leader_text, progress

_ESCAPE = "\x1b"
_KEYS: dict[str, tuple[str, str, dict[str, str]]] = {
    " ": ("start", "start", {}),
    "s": ("success", "stop", {"outcome": "success"}),
    "f": ("failure", "stop", {"outcome": "failure"}),
    "x": ("discard", "discard", {}),
    "u": ("undo", "undo", {}),
    "m": ("mark", "mark", {}),
    "h": ("home", "home", {}),
    "e": ("enable", "enable", {}),
    "r": ("reset", "reset", {}),
    "b": ("hand back", "hand_back", {}),
    "t": ("clutch", "clutch", {}),
    _ESCAPE: ("STOP MOTION", "disable", {}),
}
_REPEAT_S = 0.7  # longer than a terminal's delay before a held key repeats
_UNDO_PAUSE_S = 2.0  # a second undo reaches an older episode, so it must be no slip of the hand
_ORDER_LIFE_NS = 3_000_000_000
_COLOURS = {"fault": "bold red", "warning": "yellow", "saved": "green"}


def session() -> None:
    """Record from the terminal, with single keys."""
    from rich.live import Live

    if not sys.stdin.isatty():
        raise typer.BadParameter("it needs a terminal; in a script use `recorder start` and `recorder stop`")
    status: dict[str, Any] | None = call("status", timeout_s=5)
    refusal, heard, last_key, last_key_s = [""], None, "", 0.0

    def send(command: str, arguments: dict[str, Any]) -> None:
        refusal[0] = ""
        try:
            call(command, timeout_s=120, **arguments)
        except ControlError as error:
            refusal[0] = str(error)

    with _single_keys() as keys, Live(auto_refresh=False, screen=True) as live:
        while True:
            live.update(_screen(status, refusal[0]), refresh=True)
            if select.select([keys], [], [], 0.1)[0]:
                # Several bytes at once are an arrow key or a paste, and no command.
                typed = os.read(keys, 4096).decode(errors="replace").lower()
                key = _ESCAPE if set(typed) == {_ESCAPE} else typed
                if key in ("q", ""):
                    return
                pause_s = _UNDO_PAUSE_S if key == "u" else _REPEAT_S
                repeated = key == last_key and time.monotonic() - last_key_s < pause_s
                last_key, last_key_s = key, time.monotonic()
                if key in _KEYS and (key == _ESCAPE or not repeated):
                    # Each on its own thread, so that stopping motion never waits behind `home`.
                    threading.Thread(target=send, args=_order(key, status), daemon=True).start()
            try:
                status = call("status", timeout_s=0.5)
            except NoDaemon:
                status = None
            notice = status["notices"][-1] if status and status["notices"] else None
            if notice and heard and notice != heard and notice["kind"] in ("start", "saved", "fault"):
                live.console.bell()
            heard = notice


def _order(key: str, status: dict[str, Any] | None) -> tuple[str, dict[str, Any]]:
    """It expires, and one about a take names the take that is on the screen."""
    _, command, arguments = _KEYS[key]
    take = status and (status.get("episode") or status.get("in_hand"))
    named = {"episode": take["id"]} if take and command in ("stop", "mark", "discard") else {}
    return command, {**arguments, **named, "expires_ns": time.monotonic_ns() + _ORDER_LIFE_NS}


@contextlib.contextmanager
def _single_keys() -> Iterator[int]:
    import termios
    import tty

    keys = sys.stdin.fileno()
    before = termios.tcgetattr(keys)
    tty.setcbreak(keys)
    try:
        yield keys
    except KeyboardInterrupt:
        with contextlib.suppress(ControlError):  # Ctrl-C is what people press when the arm misbehaves
            call("disable", timeout_s=5)
        raise
    finally:
        termios.tcsetattr(keys, termios.TCSAFLUSH, before)


def _screen(status: dict[str, Any] | None, refusal: str) -> Any:
    from rich.console import Group
    from rich.panel import Panel
    from rich.table import Table
    from rich.text import Text

    def plain(text: str, style: str = "") -> Text:
        return Text("".join(c if c.isprintable() or c == "\n" else "?" for c in text), style)

    if status is None:
        return Panel(Text("NO CONNECTION to the daemon; trying again. Q quits."), style="bold white on red")
    if episode := status.get("episode"):
        headline, style = f"RECORDING {episode['elapsed_s']:.0f} s, stage {episode['stage']}", "white on red"
    elif status["state"] == "idle" and not status["refusals"]:
        headline, style = "READY", "black on green"
    else:
        headline, style = "NOT READY", "black on yellow"
    devices = Table("device", "rate", "age", "state", box=None)
    for name, device in status["devices"].items():
        age = "-" if device["age_s"] is None else f"{max(device['age_s'], 0) * 1e3:.0f} ms"
        gate = ": ".join(
            filter(None, (device.get("gate"), device.get("gate_reason") or device.get("limited_by")))
        )
        gate += f"; {leader_text(device, 'press T')}" if device.get("leader") else ""
        state = plain(device["problem"] or gate or "ok", "green" if device["healthy"] else "red")
        devices.add_row(name, f"{device['rate_hz']:.0f} Hz", age, state)
    names = {" ": "Space", _ESCAPE: "Esc"}
    legend = [f"{names.get(key, key.upper())}\u00a0{label}" for key, (label, _, _) in _KEYS.items()]
    return Group(
        Panel(Text(headline, justify="center"), style=f"bold {style}"),
        plain(
            f"{progress(status)}\n{status['dataset']}\ntask: {status['task'] or 'NONE'}"
            if "task" in status
            else "starting"
        ),
        Text("  ".join([*legend, "Q\u00a0quit"]), "dim"),
        devices,
        *(plain(f"WARNING: {warning}", "bold yellow") for warning in status["warnings"]),
        plain(refusal or "\n".join(status["refusals"]), "yellow"),
        *(plain(n["text"], _COLOURS.get(n["kind"], "")) for n in reversed(status["notices"][-4:])),
    )
