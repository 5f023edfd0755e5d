"""`ros2-sensor`: the numbers of any message."""

from collections.abc import Sequence
from typing import Any

from recorder.device.driver import Extra, Sensor, SensorSample
from recorder.ros.options import RosSensorOptions
from recorder.ros.sensor import SensorMessages
from recorder_drivers.ros2.node import RosDriver
from recorder_drivers.ros2.subscription import DISCOVERY_S


class RosSensor(RosDriver, Sensor):
    """A message that lacks one of its numbers, or has NaN there, is a lost sample."""

    options_type = RosSensorOptions
    options: RosSensorOptions

    def extras(self) -> Sequence[Extra]:
        return self.options.extras()

    def open(self) -> dict[str, Any]:
        node, messages = self.join(), SensorMessages(self.options.fields)
        self._stream = node.subscribe(self.options.topic, messages.values)
        self._stream.first(DISCOVERY_S + 1 / self.options.rate_hz)
        return node.facts() | ({"names": messages.names} if messages.names else {})

    def read(self, timeout_s: float) -> SensorSample | None:
        if not (got := self._stream.read(timeout_s)):
            return None
        return SensorSample(got.value, got.device_ns, got.number if got.is_counted else None, got.host_ns)
