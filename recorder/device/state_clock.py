"""Which time each state of an arm, an actuator or a sensor is given. No I/O."""

from recorder.bus.clock import ClockMap
from recorder.bus.messages import Sample
from recorder.device.driver import ActuatorState, ArmState
from recorder.device.process.frame_clock import is_plausible
from recorder.schema.streams import Values


class StateClock:
    """Goes by `host_ns`, unless the rig states a latency. Otherwise it learns the device's clock."""

    def __init__(self, stream: str, latency_s: float) -> None:
        self._stream, self._clock = stream, ClockMap(round(latency_s * 1e9))
        self._uses_stamps, self._last_ns = not latency_s, -(2**63)

    def sample(self, state: ArmState | ActuatorState, arrival_ns: int) -> Sample:
        """Its values are left to the caller."""
        if isinstance(state, ArmState):
            return self.stamped({}, arrival_ns, state.device_ns, state.host_ns, state.number)
        return self.stamped({}, arrival_ns, state.device_ns, None, None)

    def stamped(
        self,
        values: dict[str, Values],
        arrival_ns: int,
        device_ns: int | None,
        host_ns: int | None,
        number: int | None,
    ) -> Sample:
        """A driver's stamps may be numpy's integers, which no message can carry."""
        device_ns = None if device_ns is None else int(device_ns)
        capture_ns, fallback = self._clock.map(device_ns, arrival_ns)
        if self._uses_stamps and host_ns is not None and is_plausible(host_ns, arrival_ns):
            capture_ns, fallback = int(host_ns), False
        self._last_ns = max(capture_ns, self._last_ns + 1)
        return Sample(
            stream=self._stream,
            capture_ns=self._last_ns,
            arrival_ns=arrival_ns,
            values=values,
            device_ns=device_ns,
            clock_fallback=fallback,
            number=None if number is None else int(number),
        )


def gripper_sample(arm: str, at_ns: int, position: float) -> Sample:
    """A gripper has no clock of its own, so its driver has timed it already."""
    return Sample(stream=f"{arm}/gripper", capture_ns=at_ns, arrival_ns=at_ns, values={"gripper": [position]})
