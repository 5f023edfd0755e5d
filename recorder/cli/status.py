"""`recorder status`. Scripts poll it, so it imports next to nothing."""

import json
from typing import Any

from recorder.bus.control import call
from recorder.schema.words import count, printable


def show_status(as_json: bool) -> None:
    state = call("status", timeout_s=5)
    print(json.dumps(state, indent=2) if as_json else "\n".join(map(printable, _lines(state))))


def progress(state: dict[str, Any]) -> str:
    goal = f" of {state['goal']}" if state["goal"] else ""
    return (
        f"{state['good_episodes']}{goal} good, {state['n_episodes']} in all; "
        f"room for about {state['takes_left']} more ({state['free_bytes'] / 1e9:.1f} GB)"
    )


def leader_text(arm: dict[str, Any], clutch: str = "run `recorder clutch`") -> str:
    """How the arm stands to its leader, and how to take hold if that is all that is missing."""
    is_due = arm["gate"] == "enabled" and arm["leader"]["hold"] == "released"
    return arm["leader"]["text"] + f". To take hold, {clutch}" * is_due


def _backlog(sync: dict[str, Any]) -> str:
    episodes, edits = sync["waiting_episodes"], sync["waiting_edits"]
    if episodes or edits:
        text = f"{count(episodes, 'episode')} and {count(edits, 'edit')} waiting"
    else:
        text = "starting" if episodes is None else "nothing waiting"
    return f"{text}. {sync['error']}" if sync["error"] else text


def _lines(state: dict[str, Any]) -> list[str]:
    lines = [f"{state['state']}, {'ready' if state['ready'] else 'NOT READY'}: {state['dataset']}"]
    if "n_episodes" in state:
        lines.append(progress(state))
    if sync := state.get("sync"):
        lines.append(f"archive {sync['to']}: {_backlog(sync)}")
    if episode := state.get("episode"):
        lines.append(
            f"episode {episode['id']}: {episode['elapsed_s']:.1f} s, {count(episode['steps'], 'step')}"
        )
    elif last := state.get("last_episode"):
        how = "discarded" if last.get("discarded") else f"{last['status']} ({last['reason']})"
        lines.append(f"last episode {last['id']}: {how}")
    width = max(map(len, state["devices"]))
    for name, device in state["devices"].items():
        gate = f"; {device['gate']}" if "gate" in device else ""
        reason = device.get("gate_reason") or device.get("limited_by")
        why = f" ({reason})" if reason else ""
        lines.append(
            f"  {name:<{width}}  {device['rate_hz']:6.1f} Hz  {device['problem'] or 'ok'}{gate}{why}"
        )
        if device.get("leader"):
            lines.append(f"  {'':<{width}}  {leader_text(device)}")
    lines += [f"WARNING: {warning}" for warning in state.get("warnings", ())]
    return lines + ([f"console: {state['console_url']}"] if state["console_url"] else [])
