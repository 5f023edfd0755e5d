"""Commands for a running daemon."""

import contextlib
import math
import os
import select
import sys
from enum import Enum
from typing import Annotated, Any

import typer

from recorder.align.trigger import COINCIDE_S
from recorder.bus.control import ControlError, call
from recorder.cli.run import NewOption
from recorder.cli.status import leader_text, show_status
from recorder.schema.words import count, printable

_Named = Annotated[str | None, typer.Argument(metavar="[ID]", help="Only this episode.")]
_Arm = Annotated[str | None, typer.Option(metavar="NAME", help="Only this arm. Default: every arm.")]


class Outcome(str, Enum):
    success = "success"
    failure = "failure"


_NO_ARM = "The recorder drives no arm now. It cannot stop one that another program drives."


def status(as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False) -> None:
    """Show the daemon's state and each device's health."""
    show_status(as_json)


def _tell_arms(command: str, done: str, timeout_s: float = 30, **keys: Any) -> None:
    arms = call(command, timeout_s=timeout_s, **keys)["arms"]
    print(f"{', '.join(arms)}: {done}" if arms else _NO_ARM)


def enable(
    arm: _Arm = None,
    yes: Annotated[
        bool, typer.Option("--yes", help="Do not ask before a gripper opens and closes to activate.")
    ] = False,
) -> None:
    """Let the arm move, starting from where it is. It follows a leader only after `clutch`."""
    for warning in call("status").get("warnings", ()):
        print(f"WARNING: {warning}", file=sys.stderr)
    try:
        _tell_arms("enable", "enabled", arm=arm, move_gripper=yes)
    except ControlError as refusal:
        if not (arms := [each["device"] for each in refusal.problems if each["code"] == "move_gripper"]):
            raise
        from recorder.client.terminal import agree

        agree(
            f"The gripper of {' and '.join(arms)} will open and close to activate. Empty it, and keep clear."
        )
        _tell_arms("enable", "enabled", arm=arm, move_gripper=True)
    _show_leaders()


def _show_leaders() -> None:
    for name, device in call("status")["devices"].items():
        if device.get("leader"):
            print(f"{name}: {leader_text(device)}")


def clutch(arm: _Arm = None) -> None:
    """Take hold with the leader arms, or let go. Taking hold also takes over from a policy."""
    call("clutch", arm=arm)
    _show_leaders()


def disable(arm: _Arm = None) -> None:
    """Stop the arm and keep it still."""
    _tell_arms("disable", "stopped", arm=arm)


def reset() -> None:
    """Clear a latched motion gate. Nothing moves until `enable`."""
    _tell_arms("reset", "not latched")


def home(arm: _Arm = None) -> None:
    """Move slowly to the rig's home. Touch the puck, or press Ctrl-C, to interrupt."""
    try:
        _tell_arms("home", "at home", timeout_s=70, arm=arm)
    except KeyboardInterrupt:
        disable()
        raise


def zero(arm: _Arm = None) -> None:
    """Zero an arm's force sensor. Its tool must be at rest and touch nothing."""
    arms = call("zero", arm=arm)["arms"]
    devices = call("status")["devices"]
    for name in arms:
        offset = devices[name]["wrench_offset"]
        force_n, torque_nm = math.hypot(*offset[:3]), math.hypot(*offset[3:])
        print(f"{name}: zeroed; its offset is {force_n:.0f} N and {torque_nm:.1f} Nm")
    if not arms:
        print("No arm is running.")


def hand_back() -> None:
    """After a takeover, give the arm back to the policy."""
    _tell_arms("hand_back", "not taken over")


def shutdown() -> None:
    """Stop the arm, save any episode as interrupted, and end the daemon."""
    pid = call("shutdown")["pid"]
    with contextlib.suppress(OSError):  # wait, so that the next `run` finds the folder free
        select.select([os.pidfd_open(pid)], [], [], 5)
    print("The daemon has stopped.")


def start(
    task: Annotated[str | None, typer.Option(help="What is being done. Kept for later episodes.")] = None,
    operator: Annotated[str | None, typer.Option(help="Who is doing it. Kept for later episodes.")] = None,
) -> None:
    """Start an episode."""
    started = call("start", task=task, operator=operator)
    print(f"Recording episode {started['id']}")
    if not started["task"].strip():
        print(
            "WARNING: it has no task. Give one with --task, or later with `recorder label`.", file=sys.stderr
        )


def stop(
    outcome: Annotated[Outcome | None, typer.Option(case_sensitive=False, help="How the task went.")] = None,
) -> None:
    """End the episode, and return once it is safe on disk."""
    episode = call("stop", timeout_s=120, outcome=outcome.value if outcome else None)
    print(verdict(episode), file=sys.stdout if episode["status"] == "complete" else sys.stderr)
    if episode["status"] != "complete":
        raise typer.Exit(1)


def verdict(episode: dict[str, Any]) -> str:
    if not episode["saved"]:
        return printable(f"Episode {episode['id']} had no steps, so nothing was saved ({episode['reason']}).")
    how = episode["outcome"] or "no outcome"
    how = how if episode["status"] == "complete" else f"{episode['status'].upper()}: {episode['reason']}"
    steps = count(episode["steps"], "step")
    head = f"Saved episode {episode['id']}: {steps}, {episode['duration_s']:.1f} s, {how}"
    lines = [f"  warning: {warning}" for warning in episode["warnings"]]
    head += "" if lines else ", clean"
    lines += [
        f"  {camera}: its exposures coincide with its master's, within {abs(gap_s) * 1e3:.2f} ms"
        for camera, gap_s in episode.get("sync_s", {}).items()
        if abs(gap_s) <= COINCIDE_S
    ]
    return "\n".join(map(printable, [head, *lines]))


def mark() -> None:
    """Begin the episode's next stage."""
    print(f"Stage {call('mark')['stage']}")


def discard(episode: _Named = None) -> None:
    """Move the most recently started episode, finished or not, to the trash. Repeating it does nothing."""
    episode_id = call("discard", timeout_s=120, episode=episode)["id"]
    print(
        f"Discarded episode {episode_id}; `recorder undo` brings it back."
        if episode_id
        else "Nothing to discard."
    )


def undo(episode: _Named = None) -> None:
    """Bring back the most recently discarded episode."""
    print(f"Brought back episode {call('undo', timeout_s=600, episode=episode)['id']}")


def open_dataset(
    path: Annotated[str, typer.Argument(help="The dataset's folder. It is made if it is new.")],
    task: Annotated[str | None, typer.Option(help="Default: the task last set in that dataset.")] = None,
    new: NewOption = False,
) -> None:
    """Have the running daemon record into another dataset. The arm is not affected."""
    opened = call("open", timeout_s=600, path=os.path.abspath(os.path.expanduser(path)), task=task, new=new)
    doing = f"the task is: {opened['task']}" if opened["task"] else "it has no task yet"
    print(
        printable(f"Recording into {opened['dataset']} ({count(opened['n_episodes'], 'episode')}); {doing}")
    )
