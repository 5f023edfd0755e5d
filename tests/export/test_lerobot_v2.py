"""The files themselves. `make interop` loads them with LeRobot 0.3.3."""

import ast
import json

import numpy as np
import pytest

from recorder.export.options import ExportOptions
from recorder.export.run import export_dataset
from recorder.export.video import read_mp4
from recorder.schema.errors import ExportError
from recorder.store import ReplayBuffer
from recorder.store.labels.editing import update_label
from tests.export.samples import make_dataset, picture

pq = pytest.importorskip("pyarrow.parquet", reason="needs the lerobot extra")
from recorder.export.formats.lerobot import version_2  # noqa: E402


def export(source, out, kind="lerobot-v2", **options):
    return export_dataset(source, kind, out, ExportOptions(**options), quiet=True)


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def constants(folder, name):
    tree = ast.parse((folder / "openpi_config.py").read_text())
    assigned = {
        ast.unparse(node.targets[0]): node.value for node in tree.body if isinstance(node, ast.Assign)
    }
    return ast.literal_eval(assigned[name])


def test_each_episode_has_its_own_files_where_the_info_says(source, tmp_path, monkeypatch):
    monkeypatch.setattr(version_2, "EPISODES_A_CHUNK", 2)
    export(source, out := tmp_path / "out")
    info = json.loads((out / "meta/info.json").read_text())
    assert (info["codebase_version"], info["total_chunks"], info["total_videos"]) == ("v2.1", 2, 6)
    assert [each["length"] for each in lines(out / "meta/episodes.jsonl")] == [24, 17, 12]
    assert [each["task"] for each in lines(out / "meta/tasks.jsonl")] == ["pick", "place"]
    place = {"episode_chunk": 1, "episode_index": 2, "video_key": "observation.images.camera_1"}
    rows, stored = pq.read_table(out / info["data_path"].format(**place)).to_pydict(), ReplayBuffer(source)
    np.testing.assert_allclose(rows["action"], stored.get_episode(5)["action"], rtol=1e-6)
    assert (
        rows["index"] == list(range(41, 53)) and rows["annotation.human.action.task_description"] == [0] * 12
    )
    frames = np.stack(list(read_mp4(out / info["video_path"].format(**place))))
    assert np.abs(frames - np.array([picture(5, step, 1) for step in range(12)], float)).mean() < 4
    stats = lines(out / "meta/episodes_stats.jsonl")[2]["stats"]
    assert stats["action"]["mean"] == pytest.approx(np.mean(rows["action"], axis=0))


def test_groot_and_openpi_are_told_where_each_part_is(source, tmp_path):
    export(source, out := tmp_path / "out", rotation="6d", rename={"camera_0": "wrist"})
    modality = json.loads((out / "meta/modality.json").read_text())
    spans = {
        "robot_position": (0, 3),
        "robot_rotation": (3, 9),
        "robot_gripper": (9, 10),
        "robot_eef": (0, 9),
    }
    for kind in ("state", "action"):
        assert {name: (each["start"], each["end"]) for name, each in modality[kind].items()} == spans
    assert modality["video"]["wrist"] == {"original_key": "observation.images.wrist"}
    slots = {"base_0_rgb": "observation.images.camera_1", "left_wrist_0_rgb": "observation.images.wrist"}
    assert (constants(out, "CAMERAS"), constants(out, "RELATIVE")) == (slots, (True,) * 9 + (False,))
    # A state of joints must never be subtracted from a pose.
    export(source, tmp_path / "unlike", keys=("action", "camera_0", "robot_joint", "robot_gripper"))
    assert constants(tmp_path / "unlike", "RELATIVE") == (False,) * 7
    notes = export(source, tmp_path / "blind", keys=("action", "robot_eef_pose"))["notes"]
    assert not (tmp_path / "blind/openpi_config.py").exists() and any("needs a camera" in n for n in notes)


@pytest.mark.parametrize(
    ("rotation", "told"), [(None, "axis_angle"), ("6d", "rotation_6d"), ("quat", None)]
)  # GR00T's quaternions have w first, and ours have it last
def test_groot_can_slice_every_statistic_and_is_told_only_forms_that_it_shares(
    source, tmp_path, rotation, told
):
    export(
        source, out := tmp_path / "out", rotation=rotation, keys=("action", "robot_eef_pose", "robot_gripper")
    )
    stats, parts = (json.loads((out / f"meta/{name}.json").read_text()) for name in ("stats", "modality"))
    for kind, feature in (("state", "observation.state"), ("action", "action")):
        assert {len(row) for row in stats[feature].values()} == {parts[kind]["robot_gripper"]["end"]}
        forms = {name: part["rotation_type"] for name, part in parts[kind].items() if "rotation_type" in part}
        assert forms == ({"robot_rotation": told} if told else {})
        assert ("robot_eef" in parts[kind]) == bool(told)


def test_an_episode_that_openpis_lerobot_would_reject_is_refused(tmp_path):
    for steps in (30 * 1024, 30 * 1025):
        rows = np.arange(float(steps))[:, None]
        ReplayBuffer.create(tmp_path / str(steps), rate_hz=30).add_episode({"action": rows, "state": rows})
    export(tmp_path / str(30 * 1024), tmp_path / "fits")
    with pytest.raises(ExportError, match="too coarse after 1,024 s"):
        export(tmp_path / str(30 * 1025), tmp_path / "out")


def test_a_damaged_file_is_noticed_when_it_is_read_back(source, tmp_path, monkeypatch):
    def write(plan, folder, progress, write=version_2.write):
        write(plan, folder, progress)
        first, second, _ = sorted(folder.glob("data/*/*"))
        first.write_bytes(second.read_bytes())

    monkeypatch.setattr(version_2, "write", write)
    with pytest.raises(ExportError, match="did not read back"):
        export(source, tmp_path / "out")


def test_version_3_has_the_next_reward_and_a_subtask_for_each_named_stage(tmp_path):
    given = {"won": dict(steps=24, outcome="success", task="tidy"), "paid": dict(steps=3, rewards=[9, 1, 2])}
    source = make_dataset(tmp_path / "source", given)
    export(source, tmp_path / "plain", "lerobot")
    assert "language_persistent" not in (tmp_path / "plain/meta/info.json").read_text()
    update_label(source, "won", stages=["reach", "lift"])
    export(source, tmp_path / "out", "lerobot")
    rows = pq.read_table(next(tmp_path.glob("out/data/*/*"))).to_pydict()
    assert rows["next.reward"] == [0] * 22 + [1, 0] + [1, 2, 0] and rows["reward"][-3:] == [9, 1, 2]
    first, *others = rows["language_persistent"]
    assert others == [first] * 23 + [[]] * 3 and {each["style"] for each in first} == {"subtask"}
    assert [each["content"] for each in first] == ["reach", "lift", "tidy"]
    assert [each["timestamp"] for each in first] == rows["timestamp"][:21:10]
