"""The keys of `[devices.NAME.sim]` that every simulated device has."""

import math
from typing import Annotated, ClassVar

import msgspec

from recorder.device import Options
from recorder.schema.limits import Pose

Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e9)]


class Fault(Options, kw_only=True, frozen=True):
    kind: str
    at_s: Seconds | None = None
    for_s: Seconds | None = None
    while_file: Annotated[str, msgspec.Meta(min_length=1)] | None = None
    jump_s: Annotated[float, msgspec.Meta(ge=-1000, le=1000)] = 60.0
    by: Pose = (0.0, 0.0, 0.0, 0.0, math.radians(1), 0.0)  # of a bump, in the camera's own frame

    def __post_init__(self) -> None:
        if (self.at_s is None) == (self.while_file is None):
            raise ValueError("a fault needs either at_s or while_file, and not both")
        if self.while_file is not None and self.for_s is not None:
            raise ValueError("for_s goes with at_s; a while_file fault lasts as long as its file")

    def covers(self, elapsed_s: float) -> bool:
        length_s = math.inf if self.for_s is None else self.for_s
        return self.at_s is not None and self.at_s <= elapsed_s < self.at_s + length_s


class SimOptions(Options, kw_only=True, frozen=True):
    fault_kinds: ClassVar[tuple[str, ...]] = ("unplug", "silence", "freeze", "slow", "drop", "crash", "hang")

    delay_s: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.0
    jitter_s: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.0
    drift_ppm: Annotated[float, msgspec.Meta(ge=-10_000, le=10_000)] = 0.0
    truth: bool = False
    faults: tuple[Fault, ...] = ()
    seed: int = 0

    def __post_init__(self) -> None:
        for fault in self.faults:
            if fault.kind not in self.fault_kinds:
                kinds = ", ".join(sorted(self.fault_kinds))
                raise ValueError(f"this device has no fault {fault.kind!r}; use one of: {kinds}")
