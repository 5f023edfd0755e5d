"""What an export does with two copies of an episode whose labels disagree."""

import pytest

from recorder.export.options import ExportOptions
from recorder.export.run import export_dataset
from recorder.store import ReplayBuffer
from recorder.store.labels.editing import update_label
from tests.curate.samples import make


def export(sources, out, **options):
    export_dataset(sources, "zarr", out, ExportOptions(**options), quiet=True)
    return ReplayBuffer(out)


@pytest.mark.parametrize("label", [{"outcome": "failure"}, {"excluded": True}])
@pytest.mark.parametrize("judged", [0, 1])
def test_an_episode_that_either_copy_rejects_is_left_out(tmp_path, label, judged):
    copies = [make(tmp_path / name, {"a": {}, "b": {}}) for name in ("rig", "laptop")]
    update_label(copies[judged], "a", **label)
    assert list(export(copies, tmp_path / "good").episode_ids) == ["b"]
    kept = export(copies, tmp_path / "all", all=True).episodes[0]
    assert {name: getattr(kept, name) for name in label} == label
