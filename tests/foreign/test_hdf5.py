"""robomimic's and ALOHA's files, laid out as their own scripts write them, and read back by h5py."""

import json
import re
import tempfile

import cv2
import numpy as np
import pytest
from imagecodecs.numcodecs import Jpeg

from recorder.curate.merge import merge_datasets
from recorder.export.options import ExportOptions
from recorder.export.run import export_dataset
from recorder.foreign.importing.run import import_dataset
from recorder.schema.errors import DatasetError
from recorder.store import ReplayBuffer
from recorder.store.check.verify import verify_dataset
from recorder.train.rl import RLEpisodes

h5py = pytest.importorskip("h5py", reason="needs the hdf5 extra")
STEPS = 4


def pictures(seed):
    ramp = np.linspace(0, 60, 32)[None, None, :, None] + np.arange(STEPS)[:, None, None, None] * 9 + seed
    return np.broadcast_to(ramp + np.array([150, 70, 0]), (STEPS, 24, 32, 3)).astype(np.uint8)


def aloha(path, seed, form="padded", **changes):
    """ALOHA gives RGB to OpenCV's encoder, and pads each JPEG with zeros. A change of None leaves it out."""
    random = np.random.default_rng(seed)
    arrays = {name: random.random((STEPS, 14), np.float32) for name in ("qpos", "qvel", "action")} | changes
    jpegs = [
        cv2.imencode(".jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, 50])[1].ravel() for frame in pictures(seed)
    ]
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        file.attrs.update(sim=False, compress=form not in ("raw", "unmarked"))
        for name, values in arrays.items():
            if values is not None:
                file[name if name == "action" else f"observations/{name}"] = values
        camera = "observations/images/cam_high"
        if form == "padded":
            file[camera] = [np.pad(jpeg, (0, 2000 - len(jpeg))) for jpeg in jpegs]
            file["compress_len"] = [[len(jpeg) for jpeg in jpegs]]
        elif form == "ragged":
            table = file.create_dataset(camera, (STEPS,), h5py.vlen_dtype(np.uint8))
            for step, jpeg in enumerate(jpegs):
                table[step] = jpeg
        else:
            file[camera] = pictures(seed) if form == "raw" else np.array([bytes(jpeg) for jpeg in jpegs])
    return arrays, [bytes(jpeg) for jpeg in jpegs]


def imported(source, out, **options):
    report = import_dataset(source, out, quiet=True, **options)
    assert not verify_dataset(out).problems
    return ReplayBuffer(out), report


@pytest.mark.parametrize("form", ["padded", "ragged", "text", "raw"])
def test_alohas_episodes_keep_their_order_values_and_bytes(tmp_path, form):
    written = [aloha(tmp_path / f"aloha/episode_{n}.hdf5", n, form) for n in (2, 10)]
    buffer, report = imported(tmp_path / "aloha", tmp_path / "out")
    assert (buffer.rate_hz, report["problems"]) == (50, []) and "50 Hz" in report["guesses"][0]
    assert buffer.roles == {"action": "action", "cam_high": "image", "qpos": "state", "qvel": "numbers"}
    assert np.allclose(RLEpisodes(buffer)[0].read().action[:-1], written[0][0]["action"][:-1])
    for key in ("qpos", "qvel", "action"):
        np.testing.assert_array_equal(buffer[key][:], np.vstack([arrays[key] for arrays, _ in written]))
        assert "units" not in buffer[key].attrs
    if form == "raw":
        np.testing.assert_array_equal(buffer["cam_high"][STEPS:], pictures(10))
    else:
        assert list(buffer["cam_high"].each_encoded(range(2 * STEPS))) == written[0][1] + written[1][1]


def test_alohas_jpegs_are_what_its_own_loader_sees_wherever_they_go(tmp_path):
    _, jpegs = aloha(source := tmp_path / "episode_0.hdf5", 0)
    buffer, _ = imported(source, tmp_path / "out", rate_hz=25, units={"qpos": "rad"})
    theirs = np.stack([cv2.imdecode(np.frombuffer(jpeg, np.uint8), 1) for jpeg in jpegs])
    np.testing.assert_array_equal(buffer["cam_high"][:], theirs)
    assert (buffer.rate_hz, buffer["qpos"].attrs["units"]) == (25, ["rad"] * 14)
    stated = json.loads((buffer.path / "replay_buffer.zarr/data/cam_high/.zarray").read_text())["compressor"]
    assert stated.pop("id") == Jpeg.codec_id and np.array_equal(Jpeg(**stated).decode(jpegs[0]), theirs[0])
    imported(source, tmp_path / "twice", rate_hz=25, units={"qpos": "rad"})
    merge_datasets([buffer.path, tmp_path / "twice"], tmp_path / "merged", quiet=True, workers=1)
    np.testing.assert_array_equal(ReplayBuffer(tmp_path / "merged")["cam_high"][STEPS:], theirs)
    export_dataset(buffer.path, "zarr", tmp_path / "export", quiet=True, workers=1)
    for_trainers = Jpeg().decode(ReplayBuffer(tmp_path / "export")["cam_high"].encoded(0))
    assert np.abs(for_trainers.astype(int) - theirs[0]).mean() < 2


def test_raw_pictures_beside_alohas_jpegs_keep_their_colours(tmp_path):
    for n, form in enumerate(["padded", "raw"]):
        aloha(tmp_path / f"aloha/episode_{n}.hdf5", 0, form)
    frames = imported(tmp_path / "aloha", tmp_path / "out")[0]["cam_high"][:].astype(int)
    assert np.abs(frames[:STEPS] - pictures(0)).mean() < 3 and np.array_equal(frames[STEPS:], pictures(0))


def test_the_colours_of_another_programs_jpegs_are_asked_about(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    aloha(source := tmp_path / "episode_0.hdf5", 0, "unmarked")
    with pytest.raises(DatasetError, match="left half is right, give --keep-colours") as question:
        import_dataset(source, tmp_path / "out")
    halves = np.hsplit(cv2.imread(re.search(r"\S+\.png", question.value.what)[0])[..., ::-1], 2)
    for half, swap in zip(halves, (False, True), strict=True):
        buffer, _ = imported(source, tmp_path / str(swap), swap_colours=swap)
        np.testing.assert_array_equal(buffer["cam_high"][0], half)
    assert np.abs(halves[1].astype(int) - pictures(0)[0]).mean() < 3


def test_a_wrong_part_harms_only_what_depends_on_it(tmp_path):
    wrong = [None, np.full((STEPS, 14), np.nan), np.zeros((STEPS, 7)), np.zeros((2, 14))]
    for n, changes in enumerate([{}, {}, *({"qvel": qvel} for qvel in wrong)]):
        aloha(tmp_path / f"aloha/episode_{n}.hdf5", n, **changes)
    whole = (tmp_path / "aloha/episode_0.hdf5").read_bytes()
    (tmp_path / "aloha/episode_6.hdf5").write_bytes(whole[: len(whole) // 2])
    with h5py.File(tmp_path / "aloha/episode_1.hdf5", "r+") as file:
        file["observations/images/cam_high"][2, 400:] = 0
    buffer, report = imported(tmp_path / "aloha", tmp_path / "out")
    assert [episode.absent for episode in buffer.episodes] == [[], [], *[["qvel"]] * 4]
    assert (buffer.episodes[1].status, buffer.episodes[1].steps) == ("faulted", 2)
    assert all(any(f"episode_{n}" in line for line in report["problems"]) for n in range(1, 7))
    for keys, count in ((None, 1), (("qpos", "action"), 5)):
        options = ExportOptions(keys=keys)
        manifest = export_dataset(buffer.path, "zarr", tmp_path / str(count), options, quiet=True, workers=1)
        assert manifest["n_episodes"] == count


def test_robomimic_keeps_tasks_outcomes_rewards_and_pairing(tmp_path):
    random, source = np.random.default_rng(0), tmp_path / "image.hdf5"
    settings = {"control_freq": 10, "reward_shaping": False, "controller_configs": {"control_delta": True}}
    settings["robots"], settings["controller_configs"]["type"] = ["Panda"], "OSC_POSE"
    with h5py.File(source, "w") as file:
        file.create_group("data").attrs["env_args"] = json.dumps({"env_name": "Lift", "env_kwargs": settings})
        for n, rewards in ((0, [0.0, 0, 0, 1]), (1, [0.0] * 4)):
            demo = file.create_group(f"data/demo_{n}")
            demo.update(actions=random.random((STEPS, 7)), rewards=rewards, dones=np.int64(rewards))
            demo.update({name: random.random((STEPS, 3)) for name in ("states", "obs/robot0_eef_pos")})
            for group in ("obs", "next_obs"):
                demo.create_dataset(f"{group}/agentview_image", data=pictures(n), compression="gzip")
        demo.attrs["ep_meta"], file["mask/valid"] = json.dumps({"lang": "lift it"}), np.array([b"demo_1"])
        actions = file["data/demo_0/actions"][()]
    buffer, report = imported(source, tmp_path / "out")
    assert (buffer.rate_hz, report["problems"], buffer["action"].attrs["absolute"]) == (10, [], False)
    assert [(e.task, e.outcome, e.ending) for e in buffer.episodes] == [
        ("Lift", "success", "terminated"),
        ("lift it", "failure", "truncated"),
    ]
    assert buffer.episodes[1].metadata["attributes"]["masks"] == ["valid"]
    assert buffer.episodes[1].metadata["robot_type"] == "Panda OSC_POSE"
    np.testing.assert_array_equal(buffer["agentview_image"][STEPS:], pictures(1))
    steps = RLEpisodes(buffer)[0].read()
    assert buffer["reward"].attrs["shift_steps"] == 1
    assert list(steps.observation) == ["agentview_image", "robot0_eef_pos"]
    assert np.allclose(steps.action[:-1], actions[:-1]) and steps.reward.tolist() == [0, 0, 1, 0]
    with pytest.raises(DatasetError, match="states 10 Hz"):
        import_dataset(source, tmp_path / "other", rate_hz=20)


@pytest.mark.parametrize("first", [True, False])
def test_files_with_deltas_and_without_are_not_one_dataset(tmp_path, first):
    (folder := tmp_path / "files").mkdir()
    for name, has_deltas in (("a", first), ("b", not first)):
        with h5py.File(folder / f"{name}.hdf5", "w") as file:
            file.create_group("data").attrs["env_args"] = json.dumps({"control_delta": has_deltas})
            file["data/demo_0/actions"] = np.ones((STEPS, 6))
    buffer, report = imported(folder, tmp_path / "out")
    assert (buffer.n_episodes, buffer["action"].attrs.get("absolute") is False) == (1, first)
    assert re.fullmatch(r"b\.hdf5 .*deltas.*import it by itself\.", *report["problems"])


def test_robosuites_raw_demonstration_is_timed_by_its_simulator(tmp_path):
    with h5py.File(tmp_path / "demo.hdf5", "w") as file:
        file["data/demo_1/states"] = np.arange(STEPS)[:, None] * [0.01, 3]
        file["data/demo_1/actions"] = np.ones((STEPS, 6))
    buffer, _ = imported(tmp_path / "demo.hdf5", tmp_path / "out")
    assert (buffer.rate_hz, buffer.roles["states"]) == (100, "state")


def test_another_layout_is_refused_with_what_it_has(tmp_path):
    with h5py.File(tmp_path / "weights.h5", "w") as file:
        file["kernel"] = [1.0]
    with pytest.raises(DatasetError, match="It has: kernel"):
        import_dataset(tmp_path / "weights.h5", tmp_path / "out")
    assert not (tmp_path / "out").exists()
