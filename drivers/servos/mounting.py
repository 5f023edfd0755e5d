"""How the servos sit in an arm: from the angles of their encoders to the joints' angles, and back."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta, to_builtins

from recorder.device import Options

Angle = Annotated[float, Meta(ge=-100, le=100)]
_LEAST_TRIGGER_RAD = 0.1


class Mounting(Options, kw_only=True, frozen=True):
    """The rig keys that `recorder calibrate` finds. A joint is its sign times (encoder less offset)."""

    offsets_rad: tuple[Angle, ...] = ()
    signs: tuple[Literal[1, -1], ...] = ()
    ranges_rad: tuple[tuple[Angle, Angle], ...] = ()  # of the joints
    gripper_rad: tuple[Angle, Angle] | None = None  # of its encoder, open and then closed

    def check(self, joints: int, *, gripper: bool) -> None:
        """Either there is no calibration yet, or it is whole."""
        if not (self.offsets_rad or self.signs or self.ranges_rad or self.gripper_rad):
            return
        if not len(self.offsets_rad) == len(self.signs) == joints or len(self.ranges_rad) not in (0, joints):
            raise ValueError(
                f"offsets_rad, signs and any ranges_rad need one entry for each of {joints} joints"
            )
        if any(low >= high for low, high in self.ranges_rad):
            raise ValueError("each of ranges_rad is [lowest, highest]")
        opened, closed = self.gripper_rad or (0, 0)
        if gripper and not _LEAST_TRIGGER_RAD <= abs(closed - opened) < math.pi:
            raise ValueError("gripper_rad is [open, closed] in radians, and they are 0.1 to 3.1 apart")

    def keys(self) -> dict[str, Any]:
        """For an episode's record."""
        return {name: to_builtins(getattr(self, name)) for name in Mounting.__struct_fields__}

    def angles(self, encoders_rad: Sequence[float]) -> list[float]:
        """A servo forgets its turns at power-off, so each joint is put on the turn that its range lies on."""
        middles = [(low + high) / 2 for low, high in self.ranges_rad] or [0.0] * len(self.signs)
        return [
            middle + math.remainder(sign * (encoder - offset) - middle, math.tau)
            for encoder, offset, sign, middle in zip(
                encoders_rad, self.offsets_rad, self.signs, middles, strict=False
            )
        ]

    def closed_share(self, encoder_rad: float) -> float:
        assert self.gripper_rad is not None
        opened, closed = self.gripper_rad
        share = 0.5 + math.remainder(encoder_rad - (opened + closed) / 2, math.tau) / (closed - opened)
        return min(max(share, 0.0), 1.0)

    def gripper_encoder_rad(self, closed_share: float) -> float:
        assert self.gripper_rad is not None
        opened, closed = self.gripper_rad
        return opened + (closed - opened) * closed_share
