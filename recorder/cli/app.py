"""The table of commands. Each imports what it needs when it runs, so that quick ones stay quick."""

from typing import Annotated, Any

import typer

from recorder import __version__
from recorder.cli import (
    archive,
    calibrate,
    control,
    curate,
    dataset,
    demo,
    export,
    policy,
    replay,
    run,
    service,
    session,
    setup,
)

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
_PANELS: dict[str, list[Any]] = {
    "Run": [demo.demo, run.run, session.session],
    "Rig": [
        control.status,
        control.enable,
        control.disable,
        control.reset,
        control.home,
        control.clutch,
        control.zero,
        control.shutdown,
    ],
    "Episodes": [control.start, control.stop, control.mark, control.discard, control.undo],
    "Policies": [control.hand_back, replay.replay],
    "Set-up": [setup.init, setup.doctor, setup.headset, service.install_service],
    "Datasets": [dataset.inspect, dataset.verify, dataset.repair, dataset.view, export.export],
    "Curating": [curate.label, curate.exclude, curate.restore, curate.prune, curate.merge, curate.report],
    "Archives": [archive.sync, archive.pull],
}
for panel, commands in _PANELS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)
app.command("open", rich_help_panel="Episodes")(control.open_dataset)
app.command("import", rich_help_panel="Datasets")(dataset.import_data)
app.add_typer(policy.app, name="policy", rich_help_panel="Policies")
app.add_typer(calibrate.app, name="calibrate", rich_help_panel="Set-up")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Record time-aligned robot demonstrations into a zarr ReplayBuffer."""
