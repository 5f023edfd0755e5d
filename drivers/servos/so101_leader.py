"""An SO-101 leader arm, through Feetech's SDK."""

from collections.abc import Sequence

from recorder.device import DeviceError, Found

from . import pairing
from .bus import Bus, FeetechBus
from .calibration import Ask, Posture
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

    def _check_limp(self, bus: Bus) -> None:
        """It is not released unasked, since a follower on this port would fall."""
        if bus.stiff(IDS):
            raise DeviceError(
                f"The arm on {bus.port.path} is stiff, which a leader never is.",
                fix=f"If it is the follower, swap the two ports. If it is the leader, {self._release_fix()}",
            )

    @classmethod
    def discover(cls, host: str | None) -> list[Found]:
        """Every SO-101, since any may be a leader. The follower's driver reports those with a problem."""
        return [found for found in find_arms() if not found.problem]

    @classmethod
    def pick_leaders(cls, arms: Sequence[Found], ask: Ask) -> list[Found]:
        return pairing.pick_leaders(arms, ask)
