"""What each device publishes: its streams, and the arrays that their messages carry."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, Literal

import msgspec

from recorder.schema.action_space import ActionSpace
from recorder.schema.arrays import Declaration

# One array in a message: its numbers, flattened. A large one is their little-endian bytes instead.
Values = Sequence[int | float] | bytes


class Stream(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, dict=True):
    """The messages of one kind from one device. Subscriptions, checks and alignment all follow from this."""

    name: str  # `<device>`, or `<device>/<part>`
    kind: Literal["camera", "state", "command", "input", "handheld"]
    rate_hz: float
    max_age_s: float
    latency_s: float = 0.0
    optional: bool = False
    values: dict[str, Declaration] = {}  # by the name that each array has in a message
    image: Declaration | None = None
    depth: Declaration | None = None
    action: ActionSpace | None = None  # of a command or a handheld gripper: its device's parts

    @property
    def device(self) -> str:
        return self.name.partition("/")[0]

    @property
    def column(self) -> str:
        """Its column in the quality arrays. A command shares its device's."""
        return self.device if self.kind == "command" else self.name.replace("/", "_")

    @property
    def arrays(self) -> list[Declaration]:
        return [each for each in (self.image, self.depth, *self.values.values()) if each]

    @cached_property
    def _sizes(self) -> tuple[list[str], list[int]]:
        return list(self.values), [each.size for each in self.values.values()]

    def misfit(self, values: Mapping[str, Values]) -> str | None:
        """How a message's arrays differ from those that were declared."""
        arrays = values.values()
        # Nearly every message is settled by these three passes, which run no Python for each array.
        if (
            ([*values], [*map(len, arrays)]) == self._sizes
            and bytes not in map(type, arrays)
            and math.isfinite(sum(chain(*arrays)))
        ):
            return None
        if values.keys() != self.values.keys():
            return f"sent the arrays {sorted(values)}, where {sorted(self.values)} were expected"
        for name, value in values.items():
            if isinstance(value, bytes):
                numbers = unpacked(value, self.values[name])
                size, total = len(numbers), float(numbers.sum(dtype="float64"))
            else:
                size, total = len(value), sum(value)
            if size != self.values[name].size:
                return wrong_shape(name, (size,), self.values[name].shape)
            if not math.isfinite(total):
                return f"sent NaN or infinity in `{name}`, where finite numbers were expected"
        return None


def pose_field(streams: Sequence[Stream], arm: str) -> str | None:
    """The name that the tool's pose has in an arm's messages."""
    fields = (
        name for s in streams if s.name == arm for name, each in s.values.items() if each.role == "pose"
    )
    return next(fields, None)


def wrong_shape(name: str, sent: Sequence[int], declared: Sequence[int]) -> str:
    return f"sent `{name}` with shape {tuple(sent)}, where {tuple(declared)} was expected"


def unpacked(value: Values, declared: Declaration) -> Any:
    """The numbers of an array in a message, whichever way they travelled."""
    if not isinstance(value, bytes):
        return value
    import numpy as np

    dtype = np.dtype("uint8" if declared.dtype == "bool" else declared.dtype).newbyteorder("<")
    return np.frombuffer(value, dtype, len(value) // dtype.itemsize)
