"""Which time each of a camera's frames is given. See docs/alignment.md. No I/O."""

from recorder.bus.clock import ClockMap
from recorder.device.driver import CameraFrame
from recorder.device.settings import CameraSettings
from recorder.schema.cameras import Timing

# A stamp further than these from its frame's arrival is on some other clock than ours.
_MOST_AHEAD_NS, _MOST_BEHIND_NS = 10_000_000, 10_000_000_000


def is_plausible(host_ns: int, arrival_ns: int) -> bool:
    return -_MOST_AHEAD_NS <= arrival_ns - host_ns <= _MOST_BEHIND_NS


class FrameClock:
    """Times frames by their driver's stamps where it can, and else by their arrival."""

    def __init__(self, settings: CameraSettings, *, stamps_exposure: bool) -> None:
        from_arrival, from_stamp = (settings.latency_from == each for each in ("arrival", "stamp"))
        self._by_arrival = Timing("arrival", settings.latency_s if from_arrival else 0.0, from_arrival)
        self._by_stamp = Timing("stamp", settings.latency_s if from_stamp else 0.0, True)
        # A delay that was measured up to arrival covers more of a frame's way than a stamp from part-way.
        self._uses_stamps = stamps_exposure or not self._by_arrival.latency_s
        self._arrivals = ClockMap(round(self._by_arrival.latency_s * 1e9))
        self._delay_ns: int | None = None  # of the latest stamped frame
        self._last_ns = -(2**63)
        self.timing = self._by_arrival  # of the latest frame

    def map(self, frame: CameraFrame, arrival_ns: int) -> tuple[int, bool]:
        """Return the capture time, and whether it is a guess for want of a trusted clock."""
        arrived_ns, is_guess = self._arrivals.map(frame.device_ns, arrival_ns, frame.clock_domain)
        capture_ns, self.timing = arrived_ns, self._by_arrival
        if self._uses_stamps and frame.host_ns is not None and is_plausible(frame.host_ns, arrival_ns):
            capture_ns, is_guess = frame.host_ns - round(self._by_stamp.latency_s * 1e9), False
            self.timing, self._delay_ns = self._by_stamp, arrived_ns - capture_ns
        elif self._delay_ns is not None:  # the stamps have stopped, and the times must not leap by the delay
            capture_ns, is_guess = arrived_ns - self._delay_ns, True
        self._last_ns = max(capture_ns, self._last_ns + 1)
        return self._last_ns, is_guess
