"""Arms that answer both as a leader and as a follower, which `recorder init` must not guess between."""

from collections.abc import Sequence

from recorder.device.driver import Arm, Found
from recorder.device.settings import load_driver
from recorder.setup.guided import ask

Entry = tuple[str, Found]  # a driver's name, and what it found


def settle_roles(entries: Sequence[Entry]) -> list[Entry]:
    """Leaves each such port to one driver. A leader's driver that can tell them apart has `pick_leaders`."""
    settled = list(entries)
    for driver in dict.fromkeys(name for name, _ in entries):
        if pick := getattr(load_driver(driver), "pick_leaders", None):
            leaders = pick([found for name, found in entries if name == driver], ask)
            ports = {found.options["port"] for found in leaders}
            settled = [
                (name, found)
                for name, found in settled
                if (found in leaders if name == driver else not _is_arm_on(ports, name, found))
            ]
    return settled


def _is_arm_on(ports: set[str], driver: str, found: Found) -> bool:
    return issubclass(load_driver(driver), Arm) and found.options.get("port") in ports
