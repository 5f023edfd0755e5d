"""Whether an environment holds the lowest versions that pyproject.toml admits."""

import sys
from importlib import metadata

from packaging.requirements import Requirement
from packaging.version import Version


def check_versions(extras=("",)):
    """A resolver passes over a floor that it cannot install, and that floor would then go untested."""
    floors = {}
    for requirement in map(Requirement, metadata.requires("robot-recorder")):
        marker = requirement.marker
        is_core = not marker or marker.evaluate({"extra": ""})
        if "" in extras if is_core else any(marker.evaluate({"extra": extra}) for extra in extras):
            stated = [Version(each.version) for each in requirement.specifier if each.operator == ">="]
            floors.setdefault(requirement.name, []).extend(stated)
    floors.pop("robot-recorder", None)
    # A fourth number, as OpenCV and librealsense have, counts builds of one release.
    found = {name: Version(".".join(metadata.version(name).split(".")[:3])) for name in floors}
    print(f"Python {sys.version.split()[0]}:", ", ".join(f"{name} {found[name]}" for name in found))
    for name in found:
        assert floors[name], f"{name} has no floor. Give it one in pyproject.toml."
    untested = [f"{name}>={version}" for name, version in found.items() if version != max(floors[name])]
    assert not untested, f"Nothing lower could be installed, so say {', '.join(untested)} in pyproject.toml."
