"""The console's calls to the daemon, kept off the event loop and out of each other's way."""

import asyncio
import contextlib
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from recorder.bus.control import ControlError, call

STATUS_PERIOD_S = 0.1
MOTION = ("enable", "home", "hand_back", "clutch")
REST: dict[str, Any] = {"axes": [0.0] * 6, "actions": []}
_JOG_LIFE_S = 0.2
_MAX_STOPS = 16


class DaemonCalls:
    """Passes the pages' orders to the daemon. An order to stop never waits behind another."""

    def __init__(self, folder: Path, dataset: Path = Path()) -> None:
        self._folder, self._dataset = folder, dataset
        self._lanes: dict[str, ThreadPoolExecutor] = {}
        self._busy: set[str] = set()
        self._stops = 0
        self._status: asyncio.Task[dict[str, Any]] | None = None
        self._status_s = 0.0
        self._rest_due = False
        self._jog: tuple[dict[str, Any], float] | None = None
        self._jogging: asyncio.Task[None] | None = None

    async def _call(self, command: str, timeout_s: float, **arguments: Any) -> Any:
        """Each command has its own threads, so none waits behind another."""
        if command not in self._lanes:
            self._lanes[command] = ThreadPoolExecutor(_MAX_STOPS if command == "disable" else 1)
        work = partial(call, command, self._folder, timeout_s=timeout_s, **arguments)
        return await asyncio.get_running_loop().run_in_executor(self._lanes[command], work)

    async def status(self) -> dict[str, Any]:
        """Shared, so that more browsers do not ask more of the daemon."""
        now_s = time.monotonic()
        if self._status is None or (self._status.done() and now_s - self._status_s >= STATUS_PERIOD_S):
            self._status, self._status_s = asyncio.create_task(self._call("status", 2.0)), now_s
        return await asyncio.shield(self._status)

    async def dataset(self) -> Path:
        """The one that the daemon has open, or had when it last answered."""
        with contextlib.suppress(ControlError):
            self._dataset = Path((await self.status())["dataset"])
        return self._dataset

    async def stop_motion(self) -> Any:
        self._stops += 1
        self._jog = None
        return await self._call("disable", 10.0)

    async def request(self, command: str, **arguments: Any) -> Any:
        if command == "disable":
            return await self.stop_motion()
        if command in self._busy and command not in ("set", "trial"):  # those go in order
            raise ControlError(f"The last `{command}` is still under way. Wait for it.")
        self._busy.add(command)
        try:
            if command in MOTION:
                return await self._move(command, arguments)
            return await self._call(command, 90.0, **arguments)
        finally:
            self._busy.discard(command)

    async def _move(self, command: str, arguments: dict[str, Any]) -> Any:
        stops = self._stops
        if command == "enable" and (await self.status()).get("keyboard"):
            # A first jog retires the scripted operator, who would otherwise move the arm at once.
            await self._call("jog", 2.0, **REST)
        if stops == self._stops:
            result = await self._call(command, 90.0, **arguments)
            if stops == self._stops:
                return result
            await self._call("disable", 10.0)  # the stop may have overtaken this request
        raise ControlError(f"Stop motion cancelled `{command}`.")

    def jog(self, jog: dict[str, Any]) -> None:
        """The newest deflection wins. A rest is never skipped."""
        self._rest_due |= jog == REST
        self._jog = None if jog == REST else (jog, time.monotonic())
        if self._jogging is None or self._jogging.done():
            self._jogging = asyncio.create_task(self._send_jogs())

    async def _send_jogs(self) -> None:
        while self._rest_due or self._jog:
            with contextlib.suppress(ControlError):  # the arm brakes by itself when jogs stop coming
                if self._rest_due:
                    self._rest_due = False
                    await self._call("jog", 1.0, **REST)
                elif self._jog:
                    (jog, since_s), self._jog = self._jog, None
                    if time.monotonic() - since_s < _JOG_LIFE_S:
                        await self._call("jog", 1.0, **jog)
