"""Commands that label, merge and report on datasets."""

from pathlib import Path
from typing import Annotated

import typer

from recorder.cli.dataset import (
    DeltasOption,
    RayOption,
    RoleOption,
    StoreArgument,
    UnitsOption,
    WorkersOption,
    parse_roles,
    parse_units,
)
from recorder.cli.text import announce
from recorder.schema.words import count, printable

_Dataset = Annotated[str, typer.Argument(help="The dataset's folder.")]
_Ids = Annotated[list[str], typer.Argument(metavar="ID...", help="Episode ids, as `inspect` lists them.")]
_SomeIds = Annotated[list[str] | None, typer.Argument(metavar="[ID...]", help="As `inspect` lists them.")]


def label(
    path: _Dataset,
    ids: _SomeIds = None,
    outcome: Annotated[str | None, typer.Option(help="success, failure or none.")] = None,
    task: Annotated[str | None, typer.Option(help="Correct the task.")] = None,
    operator: Annotated[str | None, typer.Option(help="Correct the operator.")] = None,
    stage: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Name the stages: repeat it for each, in order.")
    ] = None,
    marks: Annotated[
        str | None,
        typer.Option(
            metavar="STEP,STEP", help="Where the second and later stages begin; or none, or recorded."
        ),
    ] = None,
    of_task: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Every episode with this task, in place of ids.")
    ] = None,
) -> None:
    """Set the outcome of episodes, or correct their task, operator or stages. Safe while recording."""
    from recorder.curate.labels import ids_of_task, parse_marks, relabel

    given = {
        "outcome": outcome and outcome.lower(),
        "task": task,
        "operator": operator,
        "stages": stage or None,
    }
    given = {name: value for name, value in (given | {"marks": marks}).items() if value is not None}
    if given.get("outcome", "none") not in ("success", "failure", "none"):
        raise typer.BadParameter(f"--outcome is success, failure or none, not {outcome!r}.")
    if not given:
        raise typer.BadParameter("give --outcome, --task, --operator, --stage or --marks")
    if bool(ids) == (of_task is not None):
        raise typer.BadParameter("give either the episodes' ids or --of-task")
    changes: dict[str, object] = given | ({"outcome": None} if given.get("outcome") == "none" else {})
    changes |= {} if marks is None else {"marks": parse_marks(marks)}
    changed = relabel(path, ids or ids_of_task(path, of_task or ""), **changes)
    _say(changed, printable(", ".join(f"{name} {value}" for name, value in given.items())))


def exclude(path: _Dataset, ids: _Ids) -> None:
    """Leave episodes out of training and exports. Nothing is deleted."""
    from recorder.curate.labels import relabel

    _say(relabel(path, ids, excluded=True), "excluded")


def restore(path: _Dataset, ids: _Ids) -> None:
    """Take back `exclude`, or another copy's discard."""
    from recorder.curate.labels import relabel

    _say(relabel(path, ids, excluded=False), "not excluded")


def prune(
    path: _Dataset,
    ids: _SomeIds = None,
    excluded: Annotated[bool, typer.Option("--excluded", help="Every excluded episode.")] = False,
    trash: Annotated[bool, typer.Option("--trash", help="Every discarded episode.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Delete without asking first.")] = False,
) -> None:
    """Delete episodes for good, and free their space. It first says what will go."""
    from recorder.curate.pruning import carry_out, choose
    from recorder.store.format.paths import DatasetPaths
    from recorder.store.write.pruning import settle_prune, space_of

    if not (ids or excluded or trash):
        raise typer.BadParameter("give the episodes' ids, --excluded or --trash")
    if settled := settle_prune(DatasetPaths(path)):
        typer.echo(settled)
    chosen = choose(path, ids or [], excluded=excluded, trash=trash)
    if not (total := len(chosen.episodes) + len(chosen.trashed)):
        return typer.echo("Nothing to delete.")
    for place, episodes in (("", chosen.episodes), ("in the trash", chosen.trashed)):
        for each in episodes:
            state = each.status if each.status != "complete" else each.outcome
            facts = (count(each.steps, "step"), state, each.excluded and "excluded", place, each.task)
            typer.echo(printable(f"  {each.id}: {', '.join(str(fact) for fact in facts if fact)}"))
    own_bytes, shared_bytes = space_of(chosen.paths, *chosen.ids())
    typer.echo(
        f"Deleting {count(total, 'episode')} frees {own_bytes / 1e6:,.1f} MB, and leaves {chosen.n_kept}."
    )
    if shared_bytes:
        typer.echo(
            f"Another {shared_bytes / 1e6:,.1f} MB stay in use while an export or a copy links to them."
        )
    if not yes and not typer.confirm("Delete them for good? This cannot be undone.", err=True):
        raise typer.Abort
    carry_out(chosen)
    typer.echo(f"Deleted {count(total, 'episode')}.")


def merge(
    sources: Annotated[list[str], typer.Argument(metavar="SRC...", help="Datasets or any ReplayBuffers.")],
    out: Annotated[Path, typer.Option(help="A new or empty folder.")],
    source_rate_hz: Annotated[
        float | None,
        typer.Option(min=1e-3, max=1e5, help="The rate of the stores that do not state their own."),
    ] = None,
    source_deltas: DeltasOption = False,
    ignore_serials: Annotated[
        bool, typer.Option("--ignore-serials", help="Merge even if a camera has changed its name.")
    ] = False,
    keys: Annotated[
        list[str] | None, typer.Option(metavar="KEY,KEY", help="Just these arrays, which every source has.")
    ] = None,
    union: Annotated[
        bool, typer.Option("--union", help="Every array. One that a source lacks is zeros, flagged absent.")
    ] = False,
    role: RoleOption = None,
    units: UnitsOption = None,
    workers: WorkersOption = None,
    ray: RayOption = None,
) -> None:
    """Join datasets into a new one, with their ids, labels and raw logs."""
    from recorder.curate.merge import merge_datasets
    from recorder.export.options import parse_list

    manifest = merge_datasets(
        sources,
        out,
        source_rate_hz=source_rate_hz,
        source_deltas=source_deltas,
        roles=parse_roles(role),
        units=parse_units(units),
        ignore_serials=ignore_serials,
        keys=parse_list(keys),
        union=union,
        workers=workers,
        ray=ray,
    )
    announce(out, manifest)


def report(
    path: StoreArgument,
    out: Annotated[Path, typer.Option(help="The page to write.")] = Path("report.html"),
    console: Annotated[
        str | None,
        typer.Option(
            metavar="URL", help="Where its links lead. Default: the recorder's console, or `view`'s."
        ),
    ] = None,
    role: RoleOption = None,
    config: Annotated[
        Path | None,
        typer.Option(metavar="RIG", help="Say which handheld takes this rig's arm could not follow."),
    ] = None,
) -> None:
    """Write one HTML page about a dataset, with the episodes worth a look."""
    from recorder.console.launch import DEFAULT_PORT
    from recorder.curate.pruning import daemon_with
    from recorder.curate.report.writing import write_report
    from recorder.store.format.paths import DatasetPaths
    from recorder.store.opening import is_native

    if console is None:
        status = daemon_with(DatasetPaths(path)) if is_native(path) else None
        console = (status or {}).get("console_url") or f"http://127.0.0.1:{DEFAULT_PORT}"
    unfollowed = _unfollowed(path, config) if config else None
    episodes, flagged = write_report(
        path, out, roles=parse_roles(role), console=console, unfollowed=unfollowed
    )
    typer.echo(printable(f"{out}: {count(episodes, 'episode')}, {flagged} worth a look"))


def _unfollowed(path: str, config: Path) -> dict[str, str]:
    from recorder.rig.file import load_rig
    from recorder.setup.doctor.following import unfollowed_takes

    verdicts = unfollowed_takes(path, load_rig(config, Path()))
    unfollowed = {episode_id: why for episode_id, why in verdicts.items() if why}
    for episode_id, why in unfollowed.items():
        typer.echo(printable(f"{episode_id}: {why}"))
    followed = f"{len(verdicts) - len(unfollowed)} of {count(len(verdicts), 'tracked take')}"
    typer.echo(printable(f"{config} could follow {followed}."))
    return unfollowed


def _say(changed: dict[str, bool], state: str) -> None:
    for episode_id, is_new in changed.items():
        typer.echo(f"{episode_id}: {state}{'' if is_new else ' (unchanged)'}")
