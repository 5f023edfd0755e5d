"""The torch Dataset over several datasets, with export's filters, relative actions and a real DataLoader."""

import shutil

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from recorder.export.options import ExportOptions
from recorder.export.run import export_dataset
from recorder.policy.matching import read_contract
from recorder.policy.translation import Translator
from recorder.schema.action_space import ActionSpace
from recorder.store import ReplayBuffer
from recorder.store.labels.editing import update_label
from recorder.store.quality import CONTROL_POLICY, CONTROL_TELEOP
from tests.export.samples import make_dataset
from tests.export.test_choosing import along
from tests.export.test_parts import LIMITS, PARTS, STEPS, make, steady
from tests.train.support import VECTORS

torch = pytest.importorskip("torch", reason="needs the torch extra")
from recorder.train.torch import SequenceDataset  # noqa: E402

WHERE = ["dataset_index", "episode_index", "step_index"]


def filled(path, lengths, *, size=(16, 24), camera="camera_0", outcomes=None, rate_hz=10):
    buffer, rng = ReplayBuffer.create(path, rate_hz=rate_hz), np.random.default_rng(sum(lengths))
    for at, length in enumerate(lengths):
        arrays = {camera: rng.integers(256, size=(length, *size, 3), dtype=np.uint8)}
        arrays |= {"state": rng.random((length, 2)), "action": rng.random((length, 2))}
        buffer.add_episode(arrays, task=f"task {at}", outcome=outcomes and outcomes[at])
    return buffer


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two")
    return filled(folder / "a", [9, 7, 24], outcomes=["success", "failure", None]), filled(folder / "b", [5])


def whole(dataset):
    return torch.utils.data.default_collate(dataset.__getitems__(range(len(dataset))))


def test_each_sample_says_where_it_came_from(two):
    extras = [*WHERE, "task", "action_is_pad"]
    dataset = SequenceDataset(
        [two[0].path, two[1]], horizon=3, pad_after=1, image_dtype="uint8", extras=extras
    )
    assert len(dataset) == 9 + 24 + 5 and "Left out: 1 failed." in dataset.notes
    for sample in dataset:
        buffer, episode, steps = (
            two[sample["dataset_index"]],
            int(sample["episode_index"]),
            sample["step_index"].numpy(),
        )
        assert sample["task"] == f"task {episode}" and (buffer.get_episode_idxs()[steps] == episode).all()
        assert np.array_equal(sample["obs"]["camera_0"].permute(0, 2, 3, 1), buffer["camera_0"][steps[:2]])
        assert np.allclose(sample["action"], buffer["action"][steps])
        assert sample["action_is_pad"].tolist() == [steps[0] == steps[1], False, steps[1] == steps[2]]


@pytest.mark.parametrize(
    "options", [{"outcome": "failure"}, {"task": "task 2"}, {"all": True}, {"rate_hz": 5}]
)
def test_it_takes_what_an_export_takes(two, tmp_path, options):
    paths = [each.path for each in two]
    export_dataset(paths, "zarr", tmp_path / "out", ExportOptions(**options), quiet=True)
    exported, ours = (
        ReplayBuffer(tmp_path / "out"),
        whole(SequenceDataset(paths, horizon=1, n_obs_steps=1, **options)),
    )
    assert np.allclose(ours["action"][:, 0], exported["action"][:])
    assert np.allclose(ours["obs"]["camera_0"][:, 0].permute(0, 2, 3, 1), exported["camera_0"][:] / 255)


def test_a_corrections_history_is_masked(tmp_path):
    control = [CONTROL_POLICY] * 20 + [CONTROL_TELEOP] * 10
    trial = {"steps": 30, "actions": along(0.01 * np.arange(30)), "control": control}
    path = make_dataset(tmp_path / "trials", {"trial": trial})
    with pytest.raises(ValueError, match='driven_by="any"'):
        SequenceDataset(path)
    sample = SequenceDataset(
        path, horizon=5, pad_before=0, corrections=True, history_s=0.1, extras=["step_index", "action_is_pad"]
    )[0]
    assert sample["step_index"].tolist() == [17, 18, 19, 20, 21]
    assert sample["action_is_pad"].tolist() == [True, True, True, False, False]


def test_a_copy_counts_once_with_the_labels_of_both(two, tmp_path):
    copy = shutil.copytree(two[0].path, tmp_path / "copy")
    update_label(copy, two[0].episode_ids[2], excluded=True)
    assert len(SequenceDataset([two[0], copy], horizon=2)) == 9
    assert len(SequenceDataset(two[0], horizon=2)) == 9 + 24


def test_weights_are_shares_of_an_epoch_that_misses_no_window(two):
    dataset = SequenceDataset(two, horizon=2, pad_before=0, weights=[1, 3], extras=WHERE)
    batch = whole(dataset)
    assert batch["dataset_index"].bincount().tolist() == [31, 93]
    assert (
        len({*zip(batch["dataset_index"].tolist(), batch["step_index"][:, 0].tolist(), strict=True)})
        == 31 + 4
    )
    with pytest.raises(ValueError, match="Dataset 1 has a weight, but nothing"):
        SequenceDataset(two, horizon=2, weights=[1, 1], task="task 2")
    with pytest.raises(ValueError, match="positive number for each of the 2"):
        SequenceDataset(two, weights=[1])


def test_datasets_that_differ_are_refused_with_an_argument_that_works(two, tmp_path):
    both = [two[0], filled(tmp_path / "c", [8], size=(32, 32), camera="top", rate_hz=20)]
    with pytest.raises(ValueError, match=r"(?s)no key camera_0.*rename="):
        SequenceDataset(both, horizon=2)
    with pytest.raises(ValueError, match=r"(?s)--rate-hz.*--image-size"):
        SequenceDataset(both, horizon=2, rename={"top": "camera_0"})
    dataset = SequenceDataset(both, horizon=2, rename={"top": "camera_0"}, rate_hz=10, image_size=(8, 12))
    assert whole(dataset)["obs"]["camera_0"].shape == (9 + 24 + 4, 2, 3, 8, 12)


def test_a_buffer_in_memory():
    buffer = ReplayBuffer.create()
    buffer.add_episode({"state": np.arange(8.0).reshape(4, 2), "action": np.ones((4, 1))})
    assert SequenceDataset(buffer, horizon=2)[1]["obs"]["state"].tolist() == [[0, 1], [2, 3]]
    with pytest.raises(ValueError, match="known to be targets"):
        SequenceDataset(buffer, horizon=2, relative_actions=True)


def test_a_transform_is_for_training_only(two):
    plain, flipped = (
        SequenceDataset(two, horizon=2, val_ratio=0.3, image_transform=transform)
        for transform in (None, lambda images: images.flip(-1))
    )
    assert torch.equal(whole(flipped)["obs"]["camera_0"], whole(plain)["obs"]["camera_0"].flip(-1))
    torch.testing.assert_close(*(whole(each.get_validation_dataset()) for each in (plain, flipped)))


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_a_workers_memory_is_used_again_but_never_while_it_is_held(two, dtype):
    dataset = SequenceDataset(two, horizon=2, image_dtype=dtype)
    wanted, kept = whole(dataset)["obs"]["camera_0"].split(2), {}
    for at, batch in enumerate(torch.utils.data.DataLoader(dataset, 2, num_workers=1)):
        assert torch.equal(batch["obs"]["camera_0"], wanted[at])
        if at % 5 == 0:
            kept[at] = batch["obs"]["camera_0"][1]  # only a view
    assert len(kept) > 3 and all(torch.equal(view, wanted[at][1]) for at, view in kept.items())


def test_a_block_is_free_once_its_last_view_has_gone(monkeypatch):
    from recorder.train.batches import BatchMemory, samples_of

    monkeypatch.setattr(torch.utils.data, "get_worker_info", object)
    memory = BatchMemory()
    first, tensor = memory.empty((2, 8), "uint8")
    view = torch.utils.data.default_collate(samples_of({"a": {"b": tensor}}))["a"]["b"][1]
    del tensor
    assert not np.shares_memory(first, memory.empty((2, 8), "uint8")[0])
    del view
    assert np.shares_memory(first, memory.empty((2, 8), "uint8")[0])


def test_a_users_own_collation_and_subclass_still_count(two):
    class Doubled(SequenceDataset):
        def __getitem__(self, index):
            return 2 * super().__getitem__(index)["action"]

    dataset = SequenceDataset(two, horizon=2)
    wanted, samples = whole(dataset), dataset.__getitems__([0, 1, 2])
    samples[1]["action"] = torch.zeros(2, 2)
    batch = torch.utils.data.default_collate(samples)
    assert not batch["action"][1].any() and torch.equal(batch["action"][2], wanted["action"][2])
    assert (
        batch["obs"]["camera_0"].data_ptr() == samples[0]["obs"]["camera_0"].data_ptr()
    )  # it was not copied
    assert torch.equal(
        torch.utils.data.default_collate(samples[::-1])["obs"]["state"], wanted["obs"]["state"][:3].flip(0)
    )
    assert torch.equal(whole(Doubled(two, horizon=2)), 2 * wanted["action"])


def moving(part):
    rows = steady(part)
    if part.is_place:  # the tool turns through half a turn, where a rotation vector could change its branch
        rows = rows + np.arange(STEPS)[:, None] * np.linspace(0.001, 0.008, part.width)
    return rows


@pytest.mark.parametrize(("rotation", "exported"), [("rotvec", 0), ("quat", 0), ("6d", 0), ("6d", 1)])
def test_the_runner_undoes_relative_actions(tmp_path, rotation, exported):
    buffer = ReplayBuffer(make(tmp_path / "data", values=moving))
    export_dataset(buffer.path, "zarr", tmp_path / "out", ExportOptions(rotation=rotation), quiet=True)
    path, form = (tmp_path / "out", "rotvec") if exported else (buffer.path, rotation)
    dataset = SequenceDataset(path, horizon=8, rotation=form, relative_actions=True, extras=["step_index"])
    translator = Translator(
        read_contract(tmp_path / "out"), buffer.declarations, ActionSpace(PARTS), {}, LIMITS
    )
    for sample in (dataset[1], dataset[30]):
        steps, offsets = sample["step_index"].numpy(), sample["action"].numpy().astype(float)
        stored, seen = buffer["action"][steps], {key: buffer[key][steps[:2]] for key in buffer}
        turn = Rotation.from_rotvec(stored[-1, 3:6]) * Rotation.from_rotvec(stored[1, 3:6]).inv()
        turn = {"rotvec": turn.as_rotvec(), "quat": turn.as_quat(True), "6d": turn.as_matrix()[:2].ravel()}
        way = stored[-1] - stored[1]
        wanted = [*way[:3], *turn[rotation], stored[-1, 6], *way[7:23], *stored[-1, 23:]]
        np.testing.assert_allclose(offsets[-1], wanted, atol=1e-5)
        undone = translator.actions(offsets, seen, are_relative=True)[0]
        assert (
            Rotation.from_rotvec(undone[:, 3:6]) * Rotation.from_rotvec(stored[:, 3:6]).inv()
        ).magnitude().max() < 1e-5
        np.testing.assert_allclose(*(np.delete(each, [3, 4, 5], 1) for each in (undone, stored)), atol=1e-5)
    normalized = dataset.get_normalizer()["action"].normalize(whole(dataset)["action"])[..., 0]
    assert (normalized.min(), normalized.max()) == pytest.approx((-1, 1), abs=1e-4)


def test_one_key_of_the_normalizer_as_in_diffusion_policy(two, tmp_path):
    dataset = SequenceDataset(two, horizon=2, image_dtype="uint8")
    normalizer, actions = dataset.get_normalizer(), dataset[3]["action"]
    scaled = normalizer["action"].normalize(actions)
    assert torch.equal(scaled, normalizer({"action": actions})["action"]) and not torch.equal(scaled, actions)
    torch.testing.assert_close(normalizer["action"].unnormalize(scaled), actions)
    images = normalizer["camera_0"].normalize(torch.tensor([0, 255], dtype=torch.uint8))
    assert images.tolist() == pytest.approx(
        VECTORS["diffusion_policy"]["shape_meta"]["image_normalizer_of_0_half_1"][::2]
    )
    assert normalizer.get_output_stats()["action"]["max"] == pytest.approx([1, 1], abs=1e-5)
    assert all(map(torch.is_tensor, normalizer.state_dict().values()))  # its modules clone each
    normalizer.save(tmp_path / "saved")
    assert torch.equal(type(normalizer).load(tmp_path / "saved")["action"](actions), scaled)
