"""The rig keys of the `ur` driver."""

import math
from typing import Annotated, Literal

from msgspec import Meta

from recorder.device import ArmOptions


class UROptions(ArmOptions, kw_only=True, frozen=True):
    host: Annotated[str, Meta(min_length=1)]
    tcp_offset: tuple[float, float, float, float, float, float] | None = None  # None keeps the pendant's
    payload_kg: Annotated[float, Meta(ge=0, le=35)] | None = None
    payload_cog_m: tuple[float, float, float] | None = None
    lengths_m: tuple[float, float, float, float, float, float] | None = None  # for a model that is not known
    gripper: Literal["robotiq"] | None = None
    gripper_speed: Annotated[float, Meta(ge=0, le=1)] = 1.0
    gripper_force: Annotated[float, Meta(ge=0, le=1)] = 0.2
    lookahead_s: Annotated[float, Meta(ge=0.03, le=0.2)] = 0.1
    gain: Annotated[float, Meta(ge=100, le=2000)] = 300.0
    watchdog_hz: Annotated[float, Meta(ge=1, le=50)] = 10.0

    def __post_init__(self) -> None:
        if self.rate_hz not in (125, 500):
            raise ValueError("rate_hz must be 125 or 500 for a UR (125 on a CB3)")
        if (self.payload_kg is None) != (self.payload_cog_m is None):
            raise ValueError("give payload_kg and payload_cog_m together, or neither to keep the pendant's")
        if not all(0 < abs(length) < 3 for length in self.lengths_m or ()):
            raise ValueError("lengths_m must be the arm's d1, a2, a3, d4, d5 and d6, in metres")
        for key in ("tcp_offset", "payload_cog_m"):
            values = getattr(self, key) or ()
            if not all(map(math.isfinite, values)) or math.hypot(*values[:3]) > 2:
                raise ValueError(f"{key} must be finite, and within 2 m of the flange (it is in metres)")
            if math.hypot(*values[3:]) > math.tau:
                raise ValueError(f"{key} must end with a rotation vector in radians")
