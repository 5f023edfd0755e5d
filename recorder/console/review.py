"""The Review page and its API. Disk work runs in threads, off the server's loop."""

import contextlib
import functools
import math
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, UnsetType
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route

from recorder.console.review_data import NotFound, ReviewedDataset
from recorder.schema.episodes.labels import Marks, Outcome, StageNames, Text
from recorder.store import DatasetError

_PAGE = Path(__file__).parent / "static" / "review.html"
_MAX_BODY_BYTES = 1 << 20


class _Fields(msgspec.Struct, forbid_unknown_fields=True):
    """Of a label. A null takes a correction back."""

    outcome: Outcome | UnsetType | None = UNSET
    excluded: bool | UnsetType = UNSET
    task: Text | UnsetType | None = UNSET
    operator: Text | UnsetType | None = UNSET
    stages: StageNames | UnsetType | None = UNSET
    marks: Marks | UnsetType | None = UNSET


class _Labels(msgspec.Struct, forbid_unknown_fields=True):
    dataset: str  # as the table named it, since a merged dataset has the same ids
    ids: Annotated[list[str], msgspec.Meta(min_length=1, max_length=1000)]
    change: _Fields
    seen: _Fields = msgspec.field(default_factory=_Fields)  # what the page showed when the change was made


class _BadRequest(Exception):
    def __init__(self, text: str, status: int = 400) -> None:
        super().__init__(text)
        self.status = status


def _json(value: Any, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, {"Cache-Control": "no-store"}, "application/json")


async def _posted(request: Request) -> _Labels:
    body = b""
    try:
        async for part in request.stream():
            if len(body := body + part) > _MAX_BODY_BYTES:
                raise _BadRequest(f"This request takes at most {_MAX_BODY_BYTES} bytes.", 413)
        return msgspec.json.decode(body, type=_Labels)
    except (msgspec.DecodeError, ValueError, ClientDisconnect) as error:
        raise _BadRequest(f"Send JSON with the fields of a label, such as `outcome`: {error}.") from error


def _steps(request: Request) -> slice:
    try:
        return slice(
            *(int(text) if (text := request.query_params.get(end)) else None for end in ("from", "to"))
        )
    except ValueError as error:
        raise _BadRequest("`from` and `to` are steps.") from error


def _depths(request: Request) -> tuple[float, float] | None:
    if "near" not in (query := request.query_params):
        return None
    with contextlib.suppress(KeyError, ValueError):
        if 0 < (near := float(query["near"])) < (far := float(query["far"])) < math.inf:
            return near, far
    raise _BadRequest("`near` and `far` are depths, in rising order.")


def routes(dataset: Callable[[], Awaitable[Path | str]], **reading: Any) -> list[Route]:
    """`dataset` gives the one to show now, which need not exist yet."""
    opened = functools.lru_cache(1)(lambda path: ReviewedDataset(path, **reading))

    def route(path: str, ask: Callable[[ReviewedDataset, Request, Any], Any], method: str = "GET") -> Route:
        async def answer(request: Request) -> Response:
            try:
                body = await _posted(request) if method == "POST" else None
                found = await run_in_threadpool(ask, opened(await dataset()), request, body)
            except _BadRequest as error:
                return _json({"error": str(error)}, error.status)
            except DatasetError as error:
                return _json({"error": str(error)}, 404 if isinstance(error, NotFound) else 409)
            return found if isinstance(found, Response) else _json(found)

        return Route(f"/api/review/{path}", answer, methods=[method])

    def table(reviewed: ReviewedDataset, request: Request, _: None) -> Any:
        return reviewed.table(quick="quick" in request.query_params)

    def episode(reviewed: ReviewedDataset, request: Request, _: None) -> Any:
        return reviewed.episode(
            request.path_params["episode_id"], request.query_params.get("array"), _steps(request)
        )

    def values(reviewed: ReviewedDataset, request: Request, _: None) -> Any:
        return reviewed.values(**request.path_params, array=request.query_params.get("array"))

    def frame(reviewed: ReviewedDataset, request: Request, _: None) -> Response:
        picture, media_type = reviewed.frame(**request.path_params, depths=_depths(request))
        return Response(picture, headers={"Cache-Control": "private, max-age=600"}, media_type=media_type)

    def labels(reviewed: ReviewedDataset, _: Request, body: _Labels) -> Any:
        if body.dataset != reviewed.location:
            raise DatasetError(f"The recorder has moved to another dataset. Open {body.dataset} again.")
        return reviewed.label(body.ids, msgspec.to_builtins(body.change), msgspec.to_builtins(body.seen))

    one = "episodes/{episode_id}"
    return [
        Route("/review", lambda _: FileResponse(_PAGE)),
        route("episodes", table),
        route(one, episode),
        route(one + "/values/{step:int}", values),
        route(one + "/frames/{camera:path}/{step:int}", frame),
        route("labels", labels, "POST"),
    ]
