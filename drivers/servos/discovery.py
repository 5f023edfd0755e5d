"""Finding servo buses for `recorder init`. Servos are only pinged and read, so nothing moves."""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import TypeVar

from recorder.device import DeviceError, Found, SetupError

from .bus import Bus
from .port import adapters

AnyBus = TypeVar("AnyBus", bound=Bus)


def search(
    bus_type: type[AnyBus], names: Sequence[str], describe: Callable[[AnyBus], Found | None]
) -> list[Found]:
    """The SDK is needed only if there is such an adapter, so a rig with none hears nothing of it."""
    found = []
    for path in adapters(*names):
        try:
            bus = bus_type(path, bus_type.bauds[0])
            with closing(bus.port):
                found.append(describe(bus) if bus.find_baud() else None)
        except SetupError:
            raise
        except DeviceError as error:
            found.append(Found("A servo adapter", {"port": path}, error.what, fix=error.fix))
    return [each for each in found if each]
