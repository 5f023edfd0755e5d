import os
import tempfile

import pytest

from recorder.store.labels import editing
from recorder.store.write import crash_recovery, reserve


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """For tests that recover many times over."""
    monkeypatch.setattr(crash_recovery, "MAX_PENDING_STEPS", 4)
    monkeypatch.setattr(reserve, "_SMALL_FILES_BYTES", 0)
    monkeypatch.setattr(editing, "_now", lambda: ("rig", 1.0))  # so that equal states have equal bytes
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else tmp_path) as path:
        yield path
