"""Whether the cameras of two datasets are the same devices. No I/O."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from recorder.schema.episodes import Episode

Serials = dict[str, set[str]]  # by camera


def camera_serials(episodes: Iterable[Episode], cameras: Iterable[str]) -> Serials:
    serials, cameras = defaultdict(set), list(cameras)
    for episode in episodes:
        for camera in cameras:
            for facts in (episode.devices.get(camera), episode.rig.get("devices", {}).get(camera)):
                if isinstance(facts, Mapping) and facts.get("serial"):
                    serials[camera].add(str(facts["serial"]))
                    break
    return dict(serials)


def renamed_cameras(first: Serials, second: Serials) -> Iterator[str]:
    """One device under two names most likely means that two views have changed places."""
    for name, serials in first.items():
        for other, others in second.items():
            for serial in sorted(serials & others - second.get(name, set())):
                yield f"camera serial {serial} is {name} in the first, {other} in the second"
