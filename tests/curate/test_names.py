"""Names that look the same are the same."""

import json

import pytest

from recorder.export.options import ExportOptions
from recorder.export.run import export_dataset
from recorder.policy import PolicyEpisode
from recorder.store import ReplayBuffer
from tests.curate.samples import make, run
from tests.policy.support import enabled
from tests.rig import Daemon
from tests.store.samples import as_format_1

NAME = "café cup"
SPELLINGS = ["café cup ", " café  cup", "café\u00a0cup\r\n", "cafe\u0301\tcup", "\ufeffcafé cup\u200b"]


@pytest.fixture
def old(tmp_path):
    """As an earlier release stored what was typed."""
    path = make(tmp_path / "old", {f"e{n}": {} for n in range(len(SPELLINGS))})
    as_format_1(path)
    for n, text in enumerate(SPELLINGS):
        file = path / f"{'labels' if n % 2 else 'episodes'}/e{n}.json"
        stored = json.loads(file.read_text()) if file.exists() else {}
        file.write_text(json.dumps(stored | {"task": text, "operator": text, "stages": [text]}))
    return path


def test_an_old_dataset_has_one_task_however_it_was_typed(old, tmp_path):
    assert {(e.task, e.operator, *e.stages) for e in ReplayBuffer(old).episodes} == {(NAME,) * 3}
    options = ExportOptions(task=SPELLINGS[0], operator=SPELLINGS[3])
    manifest = export_dataset(old, "zarr", tmp_path / "out", options, workers=1)
    assert (manifest["n_episodes"], manifest["policy"]["tasks"]) == (len(SPELLINGS), [NAME])


def test_a_correction_finds_every_spelling_and_is_stored_tidily(old):
    run("label", old, "--of-task", SPELLINGS[1], "--task", " mug ", "--stage", "lift ")
    labels = [json.loads(file.read_text()) for file in old.glob("labels/*.json")]
    assert [(each["task"], each["stages"]) for each in labels] == [("mug", ["lift"])] * len(SPELLINGS)


def test_a_script_stores_a_tidy_task_and_keeps_what_tells_words_apart(tmp_path):
    buffer, distinct = ReplayBuffer.create(tmp_path, rate_hz=10), "Cup² می\u200cرود"
    ids = [buffer.add_episode({"action": [[1.0]]}, task=task) for task in (SPELLINGS[2], distinct)]
    stored = [json.loads((tmp_path / f"episodes/{each}.json").read_text())["task"] for each in ids]
    assert stored == [NAME, distinct]


def test_the_daemon_shows_what_it_will_store(tmp_path):
    with Daemon(tmp_path) as daemon:
        daemon.call("set", task=SPELLINGS[0], operator=SPELLINGS[3])
        assert (daemon.status()["task"], daemon.status()["operator"]) == (NAME, NAME)


def test_a_policy_trained_on_a_stray_space_has_one_task_and_is_told_it_as_it_learnt_it(tmp_path):
    with enabled(tmp_path) as (daemon, client):
        daemon.record()
        manifest = export_dataset(daemon.dataset, "zarr", out := tmp_path / "out", ExportOptions(all=True))
        manifest["policy"]["tasks"] = SPELLINGS
        (out / "manifest.json").write_text(json.dumps(manifest))
        for task in (None, NAME):
            episode = PolicyEpisode(client, out, task=task)
            assert (episode.task, episode.warnings) == (SPELLINGS[0], [])
