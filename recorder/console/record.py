"""The Record page's routes.

Everything live goes by WebSocket: browsers allow only six HTTP connections to a host, and stop-motion must
always find one free.
"""

import asyncio
import contextlib
import time
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import BaseRoute, Route, WebSocketRoute
from starlette.websockets import WebSocket, WebSocketDisconnect

from recorder.bus.control import ControlError
from recorder.console.feeds import Feed, first_frame
from recorder.console.folders import beside, neighbours, question_about
from recorder.console.link import REST, STATUS_PERIOD_S, DaemonCalls
from recorder.schema.prompts import Act
from recorder.store import DatasetError

_MAX_JOG_AGE_S, _ORDER_LIFE_S = 0.5, 3.0
_MAX_PENDING = 32
GONE = (WebSocketDisconnect, RuntimeError, OSError)
_Axis = Annotated[float, msgspec.Meta(ge=-1, le=1)]


class _Order(msgspec.Struct, forbid_unknown_fields=True):
    command: Literal[
        "enable", "disable", "reset", "home", "hand_back", "clutch",
        "start", "stop", "mark", "discard", "undo", "set", "open", "jog", "trial"
    ]  # fmt: skip
    id: int = 0
    seen_s: float = 0.0  # the `clock_s` of the last status that the page had seen: it dates the order
    episode: str | None = None  # the one that the page showed when the order was given
    dataset: str | None = None  # to open: the name of a folder beside the present one
    new: bool | None = None  # the operator has agreed that it is made
    act: Act | None = None
    prompt: int | None = None  # the one that the page showed when the act was given
    task: str | None = None
    operator: str | None = None
    outcome: str | None = None
    move_gripper: bool | None = None
    axes: Annotated[list[_Axis], msgspec.Meta(min_length=6, max_length=6)] | None = None
    actions: list[Literal["gripper", "slow"]] = []


async def send_json(socket: WebSocket, body: dict[str, Any]) -> None:
    with contextlib.suppress(*GONE):
        await socket.send_text(msgspec.json.encode(body).decode())


class _Page:
    """One open page: status goes out, orders come in."""

    def __init__(self, socket: WebSocket, link: DaemonCalls) -> None:
        self._socket, self._link = socket, link
        self._pending: set[asyncio.Task[None]] = set()
        self._driving = False
        self._heard = 0  # the last order's id, by which the page sees that its orders still arrive

    async def run(self) -> None:
        await self._socket.accept()
        reporting = asyncio.create_task(self._report())
        try:
            while (message := await self._socket.receive())["type"] == "websocket.receive":
                try:
                    self._obey(msgspec.json.decode(message.get("text") or "", type=_Order))
                except msgspec.DecodeError as error:
                    await send_json(self._socket, {"refusal": f"Bad request: {error}"})
        finally:
            reporting.cancel()
            if self._driving:
                self._link.jog(REST)

    async def _report(self) -> None:
        while True:
            try:
                body = {"status": await self._link.status()}
            except ControlError as error:
                body = {"status": {"state": "lost", "problem": str(error)}}
            await send_json(self._socket, {**body, "clock_s": time.monotonic(), "heard": self._heard})
            await asyncio.sleep(STATUS_PERIOD_S)

    def _obey(self, order: _Order) -> None:
        self._heard = max(self._heard, order.id)
        if order.command == "jog":
            fresh = order.axes and time.monotonic() - order.seen_s < _MAX_JOG_AGE_S
            jog = {"axes": order.axes, "actions": order.actions} if fresh else REST
            self._driving = jog != REST
            self._link.jog(jog)
        elif len(self._pending) < _MAX_PENDING * (2 if order.command == "disable" else 1):
            task = asyncio.create_task(self._answer(order))
            self._pending.add(task)
            task.add_done_callback(self._pending.discard)

    async def _answer(self, order: _Order) -> None:
        names = ("task", "operator", "outcome", "episode", "move_gripper", "new", "act", "prompt")
        given = {name: value for name in names if (value := getattr(order, name)) is not None}
        try:
            if order.command != "disable":  # a stop never expires
                if time.monotonic() > (expires_s := order.seen_s + _ORDER_LIFE_S):
                    raise ControlError(
                        f"Cannot {order.command}: the request came late. Check the connection."
                    )
                given["expires_ns"] = round(min(expires_s, time.monotonic() + _ORDER_LIFE_S) * 1e9)
            if order.command == "open":
                path = beside(await self._link.dataset(), order.dataset or "")
                if not order.new and (question := await asyncio.to_thread(question_about, path)):
                    return await send_json(self._socket, {"id": order.id, "question": question})
                given["path"] = str(path)
            answer = {"result": await self._link.request(order.command, **given)}
        except ControlError as error:
            answer = {"refusal": str(error), "problems": error.problems}
        await send_json(self._socket, {"id": order.id, **answer})


def routes(link: DaemonCalls, runtime_dir: Path, *, page: Path) -> list[BaseRoute]:
    feeds: dict[str, Feed] = {}

    async def live(socket: WebSocket) -> None:
        await _Page(socket, link).run()

    async def camera(socket: WebSocket) -> None:
        """One frame for each message received, so nothing piles up for a slow browser."""
        name = socket.query_params.get("name", "")
        with contextlib.suppress(ControlError):
            device = (await link.status())["devices"].get(name, {})
            if device.get("kind") == "camera" and name not in feeds:
                feeds[name] = Feed(runtime_dir, name)
        if name not in feeds:
            return await socket.close()
        await socket.accept()
        with contextlib.suppress(*GONE):
            while (await socket.receive())["type"] == "websocket.receive":
                await socket.send_bytes(await feeds[name].next_jpeg())

    async def stop_motion(_: Request) -> Response:
        try:
            return JSONResponse({"result": await link.stop_motion()})
        except ControlError as error:
            return JSONResponse({"refusal": str(error), "problems": error.problems}, 503)

    async def datasets(_: Request) -> Response:
        return JSONResponse({"names": await asyncio.to_thread(neighbours, await link.dataset())})

    async def ghost(request: Request) -> Response:
        query, dataset = request.query_params, await link.dataset()
        try:
            jpeg = await asyncio.to_thread(
                first_frame, dataset, query.get("camera", ""), query.get("episode", "last")
            )
        except DatasetError as error:
            return PlainTextResponse(str(error), 409)
        return Response(jpeg, media_type="image/jpeg") if jpeg else PlainTextResponse("No such frame.", 404)

    return [
        Route("/", lambda _: FileResponse(page)),
        WebSocketRoute("/api/live", live),
        WebSocketRoute("/api/camera", camera),
        Route("/api/stop-motion", stop_motion, methods=["POST"]),
        Route("/api/datasets", datasets),
        Route("/api/ghost", ghost),
    ]
