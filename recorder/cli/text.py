"""Wording that the dataset commands share."""

from typing import Any

import typer


def count(n: int, noun: str) -> str:
    return f"{n} {noun}{'' if n == 1 else 's'}"


def size(n_episodes: int, n_steps: int) -> str:
    return f"{count(n_episodes, 'episode')}, {count(n_steps, 'step')}"


def printable(text: str) -> str:
    """Escape newlines and terminal codes, which a task or a path may hold."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def announce(out: object, manifest: dict[str, Any]) -> None:
    """What an export or a merge has written."""
    for note in manifest["notes"]:
        typer.echo(f"note: {printable(note)}", err=True)
    typer.echo(printable(f"{out}: {size(manifest['n_episodes'], manifest['n_steps'])}, read back OK"))
