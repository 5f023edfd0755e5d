"""The control API's requests. docs/architecture.md describes the socket."""

from typing import Annotated, Literal

import msgspec

Text = Annotated[str, msgspec.Meta(max_length=4000)]


class Request(msgspec.Struct, forbid_unknown_fields=True):
    command: Literal[
        "status", "enable", "disable", "reset", "home", "start", "stop", "mark", "discard", "undo", "shutdown"
    ]  # fmt: skip
    task: Text | None = None
    operator: Text | None = None
    outcome: Literal["success", "failure"] | None = None
