"""The console's web server."""

import socket
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.responses import RedirectResponse
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from recorder.console import review
from recorder.console.guard import Guard

_STATIC = Path(__file__).parent / "static"


def serve(listener: socket.socket, *, token: str | None, dataset: Path, runtime_dir: Path | None) -> None:
    """Serve until interrupted. With no `runtime_dir` there is no daemon, and only the Review page."""
    routes: list[BaseRoute] = [*review.routes(dataset), Mount("/static", StaticFiles(directory=_STATIC))]
    if runtime_dir is None:
        routes.append(Route("/", lambda _: RedirectResponse("/review")))
    else:
        from recorder.console import record

        routes += record.routes(dataset, runtime_dir, page=_STATIC / "record.html")
    address, port = listener.getsockname()[:2]
    # Accepted sockets inherit this. Without it, small replies wait 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    config = uvicorn.Config(
        Guard(Starlette(routes=routes), address=address, port=port, token=token),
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
