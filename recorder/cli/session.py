"""`recorder session`: a live terminal view, with the web console's keys."""

import contextlib
import os
import re
import sys
import threading
import time
from dataclasses import dataclass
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
_STOP = re.compile(r"\x1b(?![\[O])")  # Esc itself, and not the start of an arrow key or a function key
_UNDO_PAUSE_S = 2.0  # a second undo reaches an older episode, so it must be no slip of the hand
_ORDER_LIFE_NS = 3_000_000_000
_COLOURS = {"fault": "bold red", "warning": "yellow", "saved": "green"}


@dataclass
class _Shown:
    status: dict[str, Any] | None
    refusal: str = ""


def session() -> None:
    """Record from the terminal, with single keys."""
    from rich.live import Live

    from recorder.client.terminal import single_keys

    if not sys.stdin.isatty():
        raise typer.BadParameter("it needs a terminal; in a script use `recorder start` and `recorder stop`")
    shown, heard = _Shown(call("status", timeout_s=5)), None
    try:
        with single_keys() as keys, Live(auto_refresh=False, screen=True) as live:
            # On its own thread, since a key's timing is what tells it from text, and a stop must not wait.
            reader = threading.Thread(target=_obey_keys, args=(keys, shown), daemon=True)
            reader.start()
            while reader.is_alive():
                live.update(_screen(shown.status, shown.refusal), refresh=True)
                reader.join(0.1)
                try:
                    shown.status = call("status", timeout_s=0.5)
                except NoDaemon:
                    shown.status = None
                notice = shown.status["notices"][-1] if shown.status and shown.status["notices"] else None
                if notice and heard and notice != heard and notice["kind"] in ("start", "saved", "fault"):
                    live.console.bell()
                heard = notice
    except KeyboardInterrupt:
        with contextlib.suppress(ControlError):  # Ctrl-C is what people press when the arm misbehaves
            call("disable", timeout_s=5)
        raise


def _obey_keys(keys: int, shown: _Shown) -> None:
    """Until Q, or the terminal's end."""
    from recorder.client.terminal import HeldKeys

    def send(command: str, arguments: dict[str, Any]) -> None:
        shown.refusal = ""
        try:
            call(command, timeout_s=120, **arguments)
        except ControlError as error:
            shown.refusal = str(error)

    held, undone_s = HeldKeys(), -_UNDO_PAUSE_S
    while typed := os.read(keys, 4096).decode(errors="replace"):
        now_s = time.monotonic()
        key = _ESCAPE if _STOP.search(typed) else held.hear(typed.lower(), now_s)
        if typed.lower() == "q" and not held.is_amid_text(now_s):
            return
        if key == "u":
            key, undone_s = key if now_s - undone_s > _UNDO_PAUSE_S else None, now_s
        if key in _KEYS:
            # Each on its own thread, so that stopping motion never waits behind `home`.
            threading.Thread(target=send, args=_order(key, shown.status), daemon=True).start()


def _order(key: str, status: dict[str, Any] | None) -> tuple[str, dict[str, Any]]:
    """It expires, and one about a take names the take that is on the screen."""
    _, command, arguments = _KEYS[key]
    take = status and (status.get("episode") or status.get("in_hand"))
    named = {"episode": take["id"]} if take and command in ("stop", "mark", "discard") else {}
    return command, {**arguments, **named, "expires_ns": time.monotonic_ns() + _ORDER_LIFE_NS}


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
        gate += f"; {leader_text(device, 'hold T')}" if device.get("leader") else ""
        state = plain(device["problem"] or gate or "ok", "green" if device["healthy"] else "red")
        devices.add_row(name, f"{device['rate_hz']:.0f} Hz", age, state)
    legend = [
        f"{key.upper().strip() or 'Space'}\u00a0{label}"
        for key, (label, _, _) in _KEYS.items()
        if key != _ESCAPE
    ]
    return Group(
        Panel(Text(headline, justify="center"), style=f"bold {style}"),
        plain(
            f"{progress(status)}\n{status['dataset']}\ntask: {status['task'] or 'NONE'}"
            if "task" in status
            else "starting"
        ),
        Text("  ".join(["Hold:", *legend]) + "\nPress:  Esc STOP MOTION  Q quit", "dim"),
        devices,
        *(plain(f"WARNING: {warning}", "bold yellow") for warning in status["warnings"]),
        plain(refusal or "\n".join(status["refusals"]), "yellow"),
        *(plain(n["text"], _COLOURS.get(n["kind"], "")) for n in reversed(status["notices"][-4:])),
    )
