"""The commands that send episodes to an archive, and bring them back."""

from pathlib import Path
from typing import Annotated

import typer

from recorder.cli.curate import prune
from recorder.cli.dataset import DatasetArgument
from recorder.cli.export import (
    AllOption,
    DrivenByOption,
    EpisodesOption,
    OperatorOption,
    OutcomeOption,
    TaskOption,
)
from recorder.schema.words import count, printable

ArchiveArgument = Annotated[str, typer.Argument(help="A folder, or s3://bucket/prefix.")]


def sync(
    path: DatasetArgument,
    archive: ArchiveArgument,
    check: Annotated[
        bool, typer.Option("--check", help="Read every episode back, and send again any that is damaged.")
    ] = False,
    free: Annotated[
        bool, typer.Option("--free", help="After --check, delete from the dataset what was read back.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="With --free: do not ask first.")] = False,
    new: Annotated[
        bool, typer.Option("--new", help="Begin an archive where one is gone, or a disk seems not mounted.")
    ] = False,
    max_mb_per_s: Annotated[float | None, typer.Option(min=0.1, help="Send no faster than this.")] = None,
) -> None:
    """Send a dataset's finished episodes to an archive, and exchange the edits of their labels."""
    from recorder.archive.objects import archive_location
    from recorder.archive.syncing import Meter, sync_dataset
    from recorder.curate.labels import labelled_dataset
    from recorder.store import DatasetError
    from recorder.store.format.paths import DatasetPaths
    from recorder.store.opening import is_native
    from recorder.store.places import share_a_disk
    from recorder.store.write.pruning import settle_prune

    paths = DatasetPaths(path) if is_native(path) else labelled_dataset(path)[1]  # which says why not
    if free and share_a_disk(paths.root, location := archive_location(archive)):
        raise DatasetError(
            f"{location} is on the dataset's own disk, where --free would gain no room and "
            "leave the only copy.",
            fix="Mount the archive's disk, or give an archive on another.",
        )
    if free and (settled := settle_prune(paths)):
        typer.echo(settled)
    done = sync_dataset(paths.root, archive, check=check or free, new=new, meter=Meter(max_mb_per_s))
    for note in done.notes:
        typer.echo(printable(f"Note: {note}"))
    sent = f"{count(len(done.sent), 'episode')} ({done.sent_bytes / 1e6:,.1f} MB)"
    typer.echo(printable(f"Sent {sent} and {count(len(done.edited), 'edit')} to {done.location}."))
    if done.relabelled:
        typer.echo(f"Other people's edits changed {count(len(done.relabelled), 'label')} here.")
    if check or free:
        typer.echo(f"Read back {count(len(done.verified), 'episode')}.")
    _list_problems(done.problems, "`recorder verify` on the dataset shows any damage on this side.")
    for episode_id, why in done.kept.items() if free else ():
        typer.echo(f"{episode_id} stays: {why}. `recorder prune` deletes it.")
    if free and done.freeable:
        prune(paths.root, done.freeable, yes=yes)
    raise typer.Exit(bool(done.problems))


def pull(
    archive: ArchiveArgument,
    out: Annotated[Path, typer.Option(help="A new folder, or a dataset to bring up to date.")],
    episodes: EpisodesOption = None,
    everything: AllOption = False,
    outcome: OutcomeOption = None,
    task: TaskOption = None,
    operator: OperatorOption = None,
    driven_by: DrivenByOption = None,
) -> None:
    """Make a dataset from the good episodes of an archive, or bring one up to date."""
    from recorder.archive.pulling import pull_dataset
    from recorder.export.options import parse_list
    from recorder.schema.episodes.selection import Selection
    from recorder.schema.errors import OptionError

    try:
        options = Selection(
            episodes=parse_list(episodes),
            all=everything,
            outcome=outcome and outcome.lower(),
            task=task,
            operator=operator,
            driven_by=driven_by and driven_by.lower(),
        )
    except OptionError as error:
        raise typer.BadParameter(str(error)) from error
    done = pull_dataset(archive, out, options)
    for note in done.notes:
        typer.echo(printable(f"Note: {note}"))
    labels = count(len(done.relabelled), "label")
    typer.echo(printable(f"Added {count(len(done.added), 'episode')} to {out}, and changed {labels}."))
    if done.left_out:
        typer.echo(f"Left out: {', '.join(f'{n} {why}' for why, n in done.left_out.items())}.")
    _list_problems(done.problems, "The other episodes were pulled.")
    raise typer.Exit(bool(done.problems))


def _list_problems(problems: dict[str, str], advice: str) -> None:
    for episode_id, why in problems.items():
        typer.echo(printable(f"  {episode_id}: {why}"), err=True)
    if problems:
        typer.echo(f"{count(len(problems), 'episode')} had a problem. {advice}", err=True)
