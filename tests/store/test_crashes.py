import os
import re
import sys
from collections import Counter

import pytest

from recorder.store import DatasetError
from tests.marks import quick_only
from tests.store.promises import PHASES, Explorer


@pytest.mark.slow
@pytest.mark.parametrize(
    "phase", quick_only(PHASES, "create", "checkpoint", "discard the only", "undo into empty")
)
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


# By phase. The other syncs are repeated by a later one, or only keep leftovers from coming back.
NEEDED = {
    "checkpoint": [
        "seal_record .writer/staging/file",
        "seal_record episodes/",
        "commit meta/episode_ends/",
    ],
    "create": [
        "create_store .writer/staging/store/ #6",
        "create_store .writer/staging/store/.zattrs",
        "create_store .writer/staging/store/checksums/",
        "create_store .writer/staging/store/data/",
        "create_store .writer/staging/store/meta/episode_ends/.zarray",
        "create_store .writer/staging/store/meta/episode_ends/",
        "create_store .writer/staging/store/meta/episode_ids/.zarray",
        "create_store .writer/staging/store/quality/",
        "create_store .writer/staging/store/.zgroup",
        "create_store .writer/staging/store/data/.zgroup",
        "create_store .writer/staging/store/checksums/.zgroup",
        "create_store .writer/staging/store/meta/.zgroup",
        "create_store .writer/staging/store/quality/.zgroup",
    ],
    "discard the only": [
        "_link_side_files trash/ID/episodes/",
        "_link_side_files trash/ID/raw/",
        "_link_side_files trash/ID/videos/ID/",
        "_moving .writer/staging/file",
        "_trim .writer/staging/file",
        "_to_trash .writer/staging/file",
        "recover .writer/staging/file",
        "store_steps trash/ID/steps/checksums/crc32",
        "store_steps trash/ID/steps/checksums/",
        "store_steps trash/ID/steps/data/frame/",
        "store_steps trash/ID/steps/data/n",
        "store_steps trash/ID/",
        "_moving .writer/ #2",
    ],
    "discard": ["_moving .writer/"],
    "first": [
        "_make_folders checksums/",
        "_make_folders data/ #2",
        "begin .writer/ #2",
        "begin .writer/staging/file",
        "begin episodes/",
        "begin raw/",
        "commit .writer/staging/N",
        "commit checksums/crc32/ #2",
        "commit checksums/crc32/.zattrs",
        "commit data/frame/ #2",
        "commit data/frame/N",
        "commit data/n/ #2",
        "commit meta/episode_ends/ #2",
        "commit meta/episode_ids/ #2",
        "sync raw/ID.mcap",
        "sync videos/ID/video.mp4",
        "sync videos/ID/",
        "append videos/",
        "commit data/frame/.zattrs",
        "commit data/n/.zattrs",
        "__init__ /",
    ],
    "no steps": [
        "store_side_files .writer/staging/file",
        "store_side_files trash/ID/",
        "remove_side_files episodes/",
    ],
    "stop": [f"write_labels {name}" for name in ("history/.0.new", "history/.1.new", "history/", "labels/")],
    "undo into empty": [
        "_link_side_files episodes/",
        "_link_side_files raw/",
        "_link_side_files videos/ID/",
        "recover . #2",
        "_settle_move trash/",
    ],
}
NEEDED_IN_RECOVERY = [
    "recover meta/episode_ends/",
    "recover episodes/",
    "seal_cut_log raw/ID.mcap",
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("phase", "site"),
    [(phase, site) for phase in NEEDED for site in NEEDED[phase]] + [("stop", s) for s in NEEDED_IN_RECOVERY],
)
def test_taking_out_a_needed_sync_breaks_a_promise(folder, phase, site):
    without, nested = Without(site), site in NEEDED_IN_RECOVERY
    with pytest.raises((AssertionError, DatasetError)):
        for seed in range(20):  # some show only if the right unsynced changes survive
            os.mkdir(path := f"{folder}/{seed}")
            Explorer(path, skip=without, nested=nested, seed=seed).run(phase)
    assert site in without.seen
