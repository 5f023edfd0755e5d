import re
import sys
from collections import Counter

import pytest

from recorder.store import DatasetError
from tests.store.promises import PHASES, Explorer


@pytest.mark.parametrize("phase", PHASES)
def test_the_promises_hold_wherever_the_writer_or_its_recovery_stops(folder, phase):
    explorer = Explorer(folder, nested=phase not in ("discard the only", "undo into empty"))
    explorer.run(phase)
    assert len(explorer.recovered) > 5


class Without:
    """Leaves out one sync, named by its function, its path and which such sync of that call it is."""

    def __init__(self, site):
        self.site, self.seen, self._calls = site, set(), Counter()

    def __call__(self, path):
        frame = sys._getframe(2)
        while frame.f_code.co_filename.endswith("fs.py") or frame.f_code.co_name == "write_struct":
            frame = frame.f_back
        path = re.sub(r"/[abcz](?=[./])", "/ID", re.sub(r"/[\d.]+$", "/N", path))
        self._calls[frame, path] += path.endswith("/")
        site = (
            f"{frame.f_code.co_name} {path.replace('/d/replay_buffer.zarr/', '').removeprefix('/d/') or '.'}"
        )
        site += f" #{n}" if (n := self._calls[frame, path]) > 1 else ""
        self.seen.add(site)
        return site == self.site
