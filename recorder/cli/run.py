"""`recorder run`: the daemon, in the foreground."""

from pathlib import Path
from typing import Annotated

import typer

NewOption = Annotated[
    bool, typer.Option("--new", help="Begin a dataset even where a disk seems not to be mounted.")
]


def bundled(name: str) -> Path:
    """A file from the installed `config` folder."""
    from importlib.resources import files

    return Path(str(files("recorder.config") / name))


def run(
    config: Annotated[Path | None, typer.Option(metavar="RIG", help="The rig file.")] = None,
    sim: Annotated[bool, typer.Option("--sim", help="Use the bundled simulated rig.")] = False,
    dataset: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Replaces the rig's dataset path.")
    ] = None,
    new: NewOption = False,
) -> None:
    """Run the daemon in the foreground."""
    if bool(config) == sim:
        raise typer.BadParameter("give either --config RIG or --sim")
    import logging
    import shlex

    from recorder.bus.runtime import runtime_dir
    from recorder.console import launch
    from recorder.console.headset import launch as headset
    from recorder.daemon.daemon import Daemon
    from recorder.daemon.logs import start_logging
    from recorder.rig.file import load_rig
    from recorder.store.format.layout import LayoutMismatch
    from recorder.store.places import check_new_dataset

    start_logging()
    try:
        rig, folder = load_rig(config or bundled("sim.toml"), dataset), runtime_dir()
        if not new:
            check_new_dataset(rig.dataset.path)
        console = rig.console
        listener = launch.listen(console.host, console.port) if console.enabled else None
        headset_listener = headset.listen(rig) if rig.hands else None
        daemon = Daemon(rig, folder)
        token = (console.token or launch.kept_token(folder)) if listener or headset_listener else ""
        if headset_listener:
            headset.serve_beside(headset_listener, rig, token=token, runtime_dir=folder)
        if listener:
            daemon.console_url = address = launch.url(listener, token)
            launch.serve_beside(listener, token=token, dataset=Path(rig.dataset.path), runtime_dir=folder)
            if launch.is_read_by_others(2):
                address = f"{launch.url(listener, None)} (`recorder status` gives the address with its token)"
            logging.getLogger("recorder").info("The console is at %s", address)
        daemon.run()
    except LayoutMismatch as error:
        raise error.advise(
            shlex.join(
                ["recorder", "run", *(["--config", str(config)] if config else ["--sim"]), "--dataset"]
            )
        ) from None
    finally:
        logging.shutdown()  # so that an error is the last thing printed
