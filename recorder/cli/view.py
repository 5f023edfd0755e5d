"""`recorder view`: the console's Review page on a dataset, with no daemon."""

import contextlib
from typing import Annotated, Any

import typer

from recorder.cli.dataset import RoleOption, StoreArgument, parse_roles


def view(
    path: StoreArgument,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any address but loopback needs a token.")
    ] = "127.0.0.1",
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, metavar="N", help="Default: 8765, or a free one.")
    ] = None,
    token: Annotated[str | None, typer.Option(metavar="TEXT", help="What a browser must present.")] = None,
    source_rate_hz: Annotated[
        float | None, typer.Option(min=1e-3, max=1e5, help="The rate of a store that does not state its own.")
    ] = None,
    role: RoleOption = None,
) -> None:
    """Play and label a dataset's episodes in a browser. Any ReplayBuffer can be played."""
    from recorder.console.launch import listen, url
    from recorder.console.server import serve
    from recorder.store import ReplayBuffer

    reading: dict[str, Any] = {"roles": parse_roles(role), "rate_hz": source_rate_hz}
    dataset = ReplayBuffer(path, **reading).path  # refuses a wrong path before a port is taken
    with listen(host, port, token) as listener, contextlib.suppress(KeyboardInterrupt):
        print(f"Review {dataset} at {url(listener, token)}\nPress Ctrl-C to stop.", flush=True)
        serve(listener, token=token, dataset=dataset, runtime_dir=None, **reading)
