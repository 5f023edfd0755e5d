"""What the daemon lets an evaluation's operator do, and when, on the test's own clock."""

import pytest

from recorder.bus.control import ControlError
from recorder.daemon.episode.description import last_away
from recorder.store import ReplayBuffer
from tests.daemon.test_timeouts import make  # noqa: F401


@pytest.fixture
def rig(make, tmp_path):  # noqa: F811
    rig = make("camera", "robot")
    rig.start()
    rig.call("stop", outcome="success")
    about = {"task": "push", "total": 4, "trial": 1, "done": 0, "seconds": 9.0, "attended": True}
    rig.call("evaluate", run=1, path=str(tmp_path / "trials"), home=str(rig.dataset), **about)
    return rig


def attend(rig, phase, **fields):
    return rig.call("attend", run=1, prompt={"phase": phase, "trial": 1, "done": 0, **fields})["answer"]


def refused(rig, words, command="trial", **keys):
    with pytest.raises(ControlError, match=words):
        rig.call(command, **keys)


def test_a_go_ahead_is_for_one_prompt_that_has_stood_a_second_and_it_expires(rig):
    attend(rig, "home")
    first = rig.status()["evaluation"]["prompt"]
    rig.run(0.98)
    refused(rig, "not waiting", act="go_on")
    rig.run(0.02)
    rig.call("trial", act="go_on", prompt=first)
    rig.run(3.02)
    assert attend(rig, "home") is None
    rig.call("trial", act="go_on", prompt=first)
    assert attend(rig, "home") == "go_on"
    attend(rig, "scene")
    rig.run(1)
    refused(rig, "moved on", act="go_on", prompt=first)
    rig.call("trial", act="go_on")
    rig.call("trial", act="pause")
    rig.call("trial", act="resume")
    assert attend(rig, "scene") is None


@pytest.mark.parametrize("act", ["resume", "end"])
def test_a_pause_can_be_left_although_its_trial_was_put_away_meanwhile(rig, act):
    attend(rig, "scene")
    before = rig.status()["evaluation"]["prompt"]
    attend(rig, "trial")
    rig.call("trial", act="pause")
    shown = rig.status()["evaluation"]["prompt"]
    attend(rig, "home")
    refused(rig, "moved on", act=act, prompt=before)
    rig.call("trial", act=act, prompt=shown)
    assert not rig.status()["evaluation"]["paused"]


def test_nothing_else_starts_a_take_or_changes_the_task_or_the_dataset(rig):
    attend(rig, "home")
    for command, keys in {
        "start": {},
        "set": {"task": "x"},
        "open": {"path": str(rig.dataset)},
        "undo": {},
    }.items():
        refused(rig, "an evaluation is running", command, **keys)
    assert rig.status()["task"] == "push"
    assert last_away(str(rig.dataset)) is None, "a restart must not go on among the trials"


def test_a_verdict_that_just_misses_the_end_of_its_trial_still_counts(rig):
    attend(rig, "trial")
    episode = rig.start(by_client=True, policy="a")["id"]
    shown = rig.status()["evaluation"]
    assert shown["left_s"] == pytest.approx(8.5)
    rig.call("stop", episode=episode)
    rig.call("trial", act="success", prompt=shown["prompt"])
    assert attend(rig, "judge", last=episode) == "success"


def test_a_recorder_that_cannot_go_back_records_nothing_among_the_trials(rig, tmp_path):
    rig.dataset.rename(tmp_path / "moved")
    rig.dataset.touch()
    refused(rig, "could not go back", "conclude", run=1)
    refused(rig, "Open another", "start")
    rig.call("open", path=str(tmp_path / "moved"))
    assert rig.status()["evaluation"] is None and ReplayBuffer(tmp_path / "moved").n_episodes == 1


def test_a_stop_is_not_confirmed_for_an_arm_that_went_down_enabled(make):  # noqa: F811
    rig = make("robot", "other")
    rig.call("enable")
    robot = rig.puppets["robot"]
    robot.hang()
    for _ in range(2):
        refused(rig, "robot has not confirmed", "disable")
    assert [name for _, name, _ in rig.puppets["other"].orders].count("disable") == 2
    robot.beats = robot.sends = robot.answers = True
    rig.until(lambda: rig.device("robot")["hears_daemon"])
    assert rig.call("disable") == {"arms": ["robot", "other"]}
