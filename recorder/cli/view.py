"""`recorder view`: the console's Review page on a dataset, with no daemon."""

import contextlib
from pathlib import Path
from typing import Annotated

import typer


def view(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="The dataset's folder.")],
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any address but loopback needs a token.")
    ] = "127.0.0.1",
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, metavar="N", help="Default: 8765, or a free one.")
    ] = None,
    token: Annotated[str | None, typer.Option(metavar="TEXT", help="What a browser must present.")] = None,
) -> None:
    """Play, label and exclude a dataset's episodes in a browser."""
    from recorder.console.launch import listen, url
    from recorder.console.server import serve
    from recorder.store import ReplayBuffer

    dataset = ReplayBuffer(path).path  # refuses a wrong path before a port is taken
    with listen(host, port, token) as listener, contextlib.suppress(KeyboardInterrupt):
        print(f"Review {dataset} at {url(listener, token)}\nPress Ctrl-C to stop.", flush=True)
        serve(listener, token=token, dataset=dataset, runtime_dir=None)
