"""What a sensor's messages mean, for a recording and for a bag alike."""

from collections.abc import Mapping, Sequence
from typing import Any

from recorder.ros.fields import number_at, single_paths
from recorder.ros.joints import names_in


class SensorMessages:
    """`fields` is the rig's key of that name. `names` are the joints that the first message had, if any."""

    def __init__(self, fields: Mapping[str, Sequence[str]]) -> None:
        self._paths = {array: single_paths(paths) for array, paths in fields.items()}
        self.names: list[str] | None = None

    def values(self, message: Any) -> dict[str, list[float]]:
        """By array. Raises ValueError for a message that cannot be used."""
        values = {array: [number_at(message, path) for path in own] for array, own in self._paths.items()}
        # A path goes by place, so it would give another joint's number if their order changed.
        if self.names not in (None, names := names_in(message)):
            raise ValueError(f"it names {', '.join(names)}, unlike the first")
        self.names = names
        return values
