"""Read, timestamp and publish a sensor's samples."""

import time

from recorder.bus.messages import Sample
from recorder.device.driver import Sensor
from recorder.device.process.lifeline import Lifeline
from recorder.device.process.values import pack
from recorder.device.settings import Settings
from recorder.device.state_clock import StateClock

_PACKET_NS = 15_000_000  # samples travel in batches, since each packet wakes three threads


class SensorReader:
    """Turns a sensor's samples into messages, for its process and for `recorder doctor`."""

    def __init__(self, sensor: Sensor, settings: Settings) -> None:
        self._sensor, self._clock = sensor, StateClock(sensor.context.name, settings.latency_s)
        self._extras = {extra.name: extra for extra in sensor.extras()}

    def read(self, timeout_s: float) -> Sample | None:
        return next(iter(self.read_until(0, timeout_s)), None)

    def read_until(self, end_ns: int, timeout_s: float) -> list[Sample]:
        """The samples up to the first that arrives after `end_ns`, or up to a silence of `timeout_s`."""
        # Code runs several times slower just after a sleep, so each waking does only what cannot wait.
        arrived = []
        while (sample := self._sensor.read(timeout_s)) is not None:
            arrival_ns = time.monotonic_ns()
            stamps = sample.device_ns, sample.host_ns, sample.number
            arrived.append((pack(sample.values, self._extras), arrival_ns, *stamps))
            if arrival_ns >= end_ns:
                break
        return [self._clock.stamped(*each) for each in arrived]


def run_sensor(sensor: Sensor, settings: Settings, lifeline: Lifeline) -> None:
    reader = SensorReader(sensor, settings)
    while not lifeline.stopping:
        # Never a longer wait than a packet's, since the last samples of a burst may be waiting to go out.
        for sample in reader.read_until(time.monotonic_ns() + _PACKET_NS, _PACKET_NS / 1e9):
            lifeline.publisher.add(sample)
        lifeline.beat(time.monotonic_ns())
        lifeline.publisher.flush()
