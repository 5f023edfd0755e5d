"""`recorder policy`: run a served policy, or compare several."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from recorder.cli.control import verdict
from recorder.schema.words import printable

app = typer.Typer(no_args_is_help=True, help="Run a served policy on the rig, or compare several.")
_Task = Annotated[str | None, typer.Option(help="The prompt. Default: the export's task.")]
_Meta = Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="Stored with each episode.")]
_ChangedRig = Annotated[
    bool, typer.Option("--changed-rig", help="Go on although a tool or two cameras were exchanged.")
]
_NAMED = re.compile(r"([^=/:]+)=(.*)", re.S)


def _pairs(texts: list[str], option: str, form: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts:
        if not (found := _NAMED.fullmatch(text)) or found[1] in pairs:
            raise typer.BadParameter(f"{option} is {form}, with each name once.")
        pairs[found[1]] = found[2]
    return pairs


def _seconds(seconds: float | None) -> float | None:
    if seconds is not None and not 0.1 <= seconds <= 86_400:
        raise typer.BadParameter("it is from 0.1 to 86400.")
    return seconds


@app.command()
def run(
    server: Annotated[str, typer.Option(metavar="[NAME=]URL", help="Such as ws://gpu-box:8000.")],
    export: Annotated[Path | None, typer.Option(metavar="DIR", help="What it was trained on.")] = None,
    task: _Task = None,
    seconds: Annotated[
        float | None, typer.Option(metavar="S", callback=_seconds, help="Default: until it is stopped.")
    ] = None,
    meta: _Meta = None,
    changed_rig: _ChangedRig = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
) -> None:
    """Let a served policy move the enabled arms for one recorded episode."""
    from recorder.client import Client
    from recorder.client.terminal import agree, say
    from recorder.policy import PolicyEpisode, PolicyError, run_policy
    from recorder.policy.terminal import warn

    def before(episode: PolicyEpisode) -> None:
        warn(episode.warnings)
        if not yes:
            agree(f"The policy will move {', '.join(client.arms)}, told {episode.task!r}.")
        say("Running. Touch the puck to take over. Ctrl-C, `recorder stop` or the console ends it.")

    name, url = found.groups() if (found := _NAMED.fullmatch(server)) else (None, server)
    metadata = _pairs(meta or [], "--meta", "KEY=VALUE")
    with Client() as client:
        ended = run_policy(
            client,
            url,
            export=export,
            task=task,
            seconds=seconds,
            name=name,
            metadata=metadata,
            changed_rig=changed_rig,
            before=before,
        )
    if "steps" in ended:
        typer.echo("\n".join(map(printable, verdict(ended).splitlines())))
    if ended["status"] != "complete":
        raise PolicyError(printable(f"The arm is holding. The episode ended early: {ended['reason']}"))


@app.command()
def evaluate(
    server: Annotated[list[str], typer.Option(metavar="NAME=URL", help="Once for each policy.")],
    trials: Annotated[int, typer.Option(metavar="N", help="Of each policy.")],
    export: Annotated[
        list[str] | None, typer.Option(metavar="[NAME=]DIR", help="What all, or one, were trained on.")
    ] = None,
    task: _Task = None,
    seconds: Annotated[float, typer.Option(metavar="S", callback=_seconds, help="A trial's limit.")] = 60.0,
    seed: Annotated[int | None, typer.Option(min=0, max=2**62, help="Of the order. Default: random.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: beside the open dataset.")] = None,
    meta: _Meta = None,
    changed_rig: _ChangedRig = False,
    yes: Annotated[
        bool, typer.Option("--yes", help="Ask nothing. A trial that nobody judges is a failure.")
    ] = False,
) -> None:
    """Compare policies in blind trials, from the Record page. Run it again to go on after a break."""
    from recorder import policy
    from recorder.client import Client
    from recorder.policy.terminal import TerminalOperator

    servers = _pairs(server, "--server", "NAME=URL")
    own = [text for text in export or () if text.partition("=")[0] in servers and "=" in text]
    shared = [text for text in export or () if text not in own]
    if shared[1:]:
        raise typer.BadParameter("--export is DIR for all the policies, or NAME=DIR with a server's name.")
    exports = dict.fromkeys(servers, shared[0]) if shared else {}
    exports |= _pairs(own, "--export", "NAME=DIR")
    options: dict[str, Any] = {"task": task, "seconds": seconds, "seed": seed, "out": out}
    options["changed_rig"] = changed_rig
    options["metadata"] = _pairs(meta or [], "--meta", "KEY=VALUE")
    with Client() as client:
        operator = TerminalOperator(asks=not yes)
        result = policy.evaluate(client, servers, trials, export=exports, operator=operator, **options)
    typer.echo("\n".join(map(printable, str(result).splitlines())))
