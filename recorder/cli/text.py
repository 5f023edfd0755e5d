"""Wording that the dataset commands share."""

from typing import Any

import typer

from recorder.schema.words import count, printable


def size(n_episodes: int, n_steps: int) -> str:
    return f"{count(n_episodes, 'episode')}, {count(n_steps, 'step')}"


def announce(out: object, manifest: dict[str, Any]) -> None:
    """What an export or a merge has written."""
    for note in manifest["notes"]:
        typer.echo(f"note: {printable(note)}", err=True)
    typer.echo(printable(f"{out}: {size(manifest['n_episodes'], manifest['n_steps'])}, read back OK"))
