"""Which episodes to learn from. A ReplayBuffer itself never filters."""

from collections.abc import Iterable

from .records import Episode


def is_usable(episode: Episode, keys: Iterable[str] = (), *, keep_failures: bool = False) -> bool:
    """Complete, not excluded, not a failure, and with no absent device behind any of `keys`."""
    if episode.status != "complete" or episode.excluded:
        return False
    if episode.outcome == "failure" and not keep_failures:
        return False
    return not any(device in episode.absent for key in keys for device in _devices_behind(episode, key))


def _devices_behind(episode: Episode, key: str) -> list[str]:
    devices = episode.rig.get("devices", {})
    if key == "action":
        return [name for name, device in devices.items() if "safety" in device]
    # The longest name wins, since `camera` is also a prefix of `camera_1_depth`.
    owners = [name for name in (*devices, *episode.absent) if key == name or key.startswith(f"{name}_")]
    return [max(owners, key=len)] if owners else []
