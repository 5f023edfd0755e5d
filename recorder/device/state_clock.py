"""Which time each state of an arm or an actuator is given. No I/O."""

from recorder.bus.clock import ClockMap
from recorder.bus.messages import Sample
from recorder.device.driver import ActuatorState, ArmState
from recorder.device.process.frame_clock import is_plausible


class StateClock:
    """Goes by `host_ns`, unless the rig states a latency. Otherwise it learns the device's clock."""

    def __init__(self, stream: str, latency_s: float) -> None:
        self._stream, self._clock = stream, ClockMap(round(latency_s * 1e9))
        self._uses_stamps, self._last_ns = not latency_s, -(2**63)

    def sample(self, state: ArmState | ActuatorState, arrival_ns: int) -> Sample:
        """Its values are left to the caller."""
        capture_ns, fallback = self._clock.map(state.device_ns, arrival_ns)
        host_ns, number = (state.host_ns, state.number) if isinstance(state, ArmState) else (None, None)
        if self._uses_stamps and host_ns is not None and is_plausible(host_ns, arrival_ns):
            capture_ns, fallback = host_ns, False
        self._last_ns = max(capture_ns, self._last_ns + 1)
        return Sample(
            stream=self._stream,
            capture_ns=self._last_ns,
            arrival_ns=arrival_ns,
            values={},
            device_ns=state.device_ns,
            clock_fallback=fallback,
            number=number,
        )
