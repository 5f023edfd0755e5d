"""Load our RLDS export with the real TFDS, and as Acme's transitions. run_acme.py calls this."""

import numpy as np
import tensorflow_datasets as tfds
from numpy.testing import assert_array_equal

from recorder.store import ReplayBuffer
from recorder.train.acme import rlds_transitions
from recorder.train.rl import RLEpisodes
from recorder.train.rl.structure import map_leaves, stack

CAMERAS = ("camera_0", "camera_1")
MAX_MEAN_ERROR = 2  # of 255: TensorFlow decodes JPEG with a faster, rougher transform


def load(folder, **options):
    dataset = tfds.builder_from_directory(str(folder)).as_dataset(split="train", **options)
    return [(e["episode_metadata"], stack(list(e["steps"]))) for e in tfds.as_numpy(dataset)]


def check(workdir):
    tfds.core.utils.gcs_utils._is_gcs_disabled = True  # or loading by name asks the public catalogue
    folder, buffer = workdir / "exports/rlds", ReplayBuffer(workdir / "dataset")
    expected, episodes = dict(np.load(workdir / "expected.npz")), RLEpisodes(buffer)
    ends, loaded = expected.pop("episode_ends"), load(folder)
    for (metadata, steps), episode, end in zip(loaded, episodes, ends, strict=True):
        rows = {key: values[end - len(episode) : end] for key, values in expected.items()}
        ours = episode.read()
        assert metadata["episode_id"].decode() == episode.id and metadata["success"]
        assert set(steps["observation"]) == set(rows) - {"action", "reward", "timestamp", "stage"}
        for key, values in steps["observation"].items():
            if key in CAMERAS:
                assert np.abs(values.astype(int) - rows[key]).mean(axis=(1, 2, 3)).max() < MAX_MEAN_ERROR
            else:
                assert_array_equal(values.reshape(rows[key].shape), rows[key].astype(values.dtype), key)
        assert_array_equal(steps["action"], np.float32([*rows["action"][1:], rows["action"][-1]]))
        assert_array_equal(steps["timestamp"], rows["timestamp"])
        assert_array_equal(steps["reward"], ours.reward)
        assert_array_equal(steps["discount"], ours.discount)
        assert_array_equal(steps["is_first"], ours.start_of_episode)
        assert_array_equal(steps["is_last"], ours.start_of_episode[::-1])
        assert_array_equal(steps["is_terminal"], steps["is_last"] & episode.terminated)
        assert set(steps["language_instruction"]) == {episode.record.task.encode()}

    skip = {"steps": {"observation": {"camera_0": tfds.decode.SkipDecoding()}}}
    frames = load(folder, decoders=skip)[0][1]["observation"]["camera_0"]
    assert list(frames) == [buffer["camera_0"].encoded(step) for step in range(ends[0])]

    small = load(workdir / "exports/rlds-small")[0][1]
    assert small["observation"]["camera_0"].shape == (len(range(0, ends[0], 3)), 24, 32, 3)
    assert_array_equal(small["action"][:-1], np.float32(expected["action"][3 : ends[0] : 3]))
    print(f"TFDS {tfds.__version__} read {len(loaded)} episodes, {ends[-1]} steps")
    check_transitions(workdir, episodes)


def check_transitions(workdir, episodes):
    place = workdir / "tfds/robot_recorder/1.0.0"
    place.parent.mkdir(parents=True)
    place.symlink_to(workdir / "exports/rlds")
    assert len(tfds.load("robot_recorder")["train"]) == len(episodes)
    found = stack(list(rlds_transitions(place).as_numpy_iterator()))
    steps = [episode.read() for episode in episodes]
    before = map_leaves(lambda *parts: np.concatenate([part[:-1] for part in parts]), *steps)
    for field in ("action", "reward", "discount"):
        assert_array_equal(getattr(found, field), getattr(before, field), field)
    poses = np.concatenate([step.observation["robot_eef_pose"][1:] for step in steps])
    assert_array_equal(found.next_observation["robot_eef_pose"], poses)
    print(f"rlds_transitions gave {len(poses)} transitions")
