"""An SO-101 leader arm, through Feetech's SDK."""

from collections.abc import Sequence

from recorder.device import Found

from .bus import FeetechBus
from .calibration import Posture
from .leader import LeaderOptions, ServoLeader
from .so101 import IDS, JOINTS, POSTURE, find_arms, mounting_of, read_memories


class SO101LeaderOptions(LeaderOptions, kw_only=True, frozen=True):
    def __post_init__(self) -> None:
        self.check(JOINTS, gripper=True)


class SO101Leader(ServoLeader):
    options_type = SO101LeaderOptions
    bus_type, model = FeetechBus, "SO-101 leader"

    @property
    def ids(self) -> Sequence[int]:
        return IDS

    def posture(self) -> Posture:
        return POSTURE

    def _learn(self, bus: FeetechBus) -> None:
        memories = read_memories(bus)
        self._mounting, self._zeros = mounting_of(self.options, memories), [each.homing for each in memories]

    @classmethod
    def discover(cls, host: str | None) -> list[Found]:
        return find_arms(followers=False)
