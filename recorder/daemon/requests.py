"""The control API's requests. docs/architecture.md describes the socket."""

from typing import Annotated, Literal

import msgspec

Text = Annotated[str, msgspec.Meta(max_length=4000)]
Deflection = Annotated[float, msgspec.Meta(ge=-1, le=1)]
Command = Literal[
    "status", "shutdown", "set",
    "enable", "disable", "reset", "home", "jog",
    "start", "stop", "mark", "discard", "undo",
]  # fmt: skip


class Request(msgspec.Struct, forbid_unknown_fields=True):
    command: Command
    task: Text | None = None
    operator: Text | None = None
    outcome: Literal["success", "failure"] | None = None
    axes: Annotated[tuple[Deflection, ...], msgspec.Meta(min_length=6, max_length=6)] = (0.0,) * 6
    actions: tuple[Literal["gripper", "slow"], ...] = ()
