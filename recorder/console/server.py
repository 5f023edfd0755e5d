"""The console's web server."""

import socket
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.responses import RedirectResponse
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from recorder.console.guard import Guard
from recorder.console.link import DaemonCalls

STATIC = Path(__file__).parent / "static"


def serve(
    listener: socket.socket,
    *,
    token: str,
    dataset: Path | str,
    runtime_dir: Path | None,
    **reading: Any,
) -> None:
    """Serve until interrupted. With no `runtime_dir` there is no daemon, and only the Review page.

    `reading` is for ReplayBuffer.
    """
    from recorder.console import review

    async def fixed() -> Path | str:
        return dataset

    routes: list[BaseRoute] = []
    if runtime_dir is None:
        routes += [Route("/", lambda _: RedirectResponse("/review")), *review.routes(fixed, **reading)]
    else:
        from recorder.console import record

        link = DaemonCalls(runtime_dir, Path(dataset))
        routes += [
            *record.routes(link, runtime_dir, page=STATIC / "record.html"),
            *review.routes(link.dataset),
        ]
    run(listener, routes, token=token)


def run(
    listener: socket.socket,
    routes: Sequence[BaseRoute],
    *,
    token: str,
    redeem: Callable[[str], bool] | None = None,
    certificate: Path | None = None,
) -> None:
    """Serve these routes and the static files behind the guard. `certificate` holds its key too."""
    app = Starlette(routes=[Mount("/static", StaticFiles(directory=STATIC)), *routes])
    address, port = listener.getsockname()[:2]
    # Accepted sockets inherit this. Without it, small replies wait 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    config = uvicorn.Config(
        Guard(app, address=address, port=port, token=token, redeem=redeem),
        ssl_certfile=certificate,
        lifespan="off",
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        limit_concurrency=256,
        timeout_graceful_shutdown=1,
        ws_max_size=64 * 1024,
        ws_per_message_deflate=False,
    )
    uvicorn.Server(config).run([listener])
