"""`ros2-sensor`: the numbers of any message."""

from collections.abc import Sequence
from typing import Any

from recorder.device.driver import Extra, Sensor, SensorSample
from recorder.ros.fields import number_at, single_paths
from recorder.ros.joints import names_in
from recorder.ros.options import RosSensorOptions
from recorder_drivers.ros2.node import RosDriver
from recorder_drivers.ros2.subscription import DISCOVERY_S


class RosSensor(RosDriver, Sensor):
    """A message that lacks one of its numbers, or has NaN there, is a lost sample."""

    options_type = RosSensorOptions
    options: RosSensorOptions

    def extras(self) -> Sequence[Extra]:
        return self.options.extras()

    def open(self) -> dict[str, Any]:
        self._paths = {array: single_paths(paths) for array, paths in self.options.fields.items()}
        self._names: list[str] | None = None
        node = self.join()
        self._stream = node.subscribe(self.options.topic, self._values)
        self._stream.first(DISCOVERY_S + 1 / self.options.rate_hz)
        return node.facts() | ({"names": self._names} if self._names else {})

    def _values(self, message: Any) -> dict[str, list[float]]:
        values = {array: [number_at(message, path) for path in own] for array, own in self._paths.items()}
        # A path goes by place, so it would give another joint's number if their order changed.
        if self._names not in (None, names := names_in(message)):
            raise ValueError(f"it names {', '.join(names)}, unlike the first")
        self._names = names
        return values

    def read(self, timeout_s: float) -> SensorSample | None:
        if not (got := self._stream.read(timeout_s)):
            return None
        return SensorSample(got.value, got.device_ns, got.number if got.is_counted else None, got.host_ns)
