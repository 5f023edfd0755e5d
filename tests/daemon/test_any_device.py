"""Devices of any kind and of a lab's own making join a rig, and a wrong one is named."""

import json

import numpy as np
import pytest

from recorder.console.review_data import ReviewedDataset
from recorder.store import ReplayBuffer, read_log
from recorder.store.quality import ABSENT
from tests.plugins import installed
from tests.rig import PATIENT, PATIENT_DATASET, PATIENT_SAFETY, Daemon, recorder

DATASET = f"[dataset]\n{PATIENT_DATASET}\n"
PEDAL = '[devices.pedal]\ndriver = "evdev"\npath = "/dev/input/by-id/absent"\noptional = true\n'
PEDAL += 'buttons = { KEY_A = "record" }\n'


def arm(driver="sim-arm", keys=""):
    table = f'[devices.robot]\ndriver = "{driver}"\nrate_hz = 125\n{PATIENT}\n{keys}\n'
    return f"{DATASET}{table}[devices.robot.safety]\n{PATIENT_SAFETY}\n"


def sensor(keys):
    return f'{DATASET}[devices.scale]\ndriver = "WrongSensor"\n{keys}\n'


def command(folder, rig, *arguments):
    (file := folder / "rig.toml").write_text(rig.replace("[dataset]", '[dataset]\npath = "dataset"'))
    return recorder(
        *arguments, "--config", file, env=installed(folder) | {"RECORDER_RUNTIME_DIR": str(folder / "run")}
    )


def test_integers_and_switches_are_held_and_exact(tmp_path):
    with Daemon(tmp_path, arm("SwitchArm"), env=installed(tmp_path)) as daemon:
        daemon.record(30)
    buffer = daemon.buffer()
    count = buffer["robot_count"][:].ravel()
    assert set(buffer["robot_input"][:].ravel()) == {0, 1} and count.min() > 2**60
    assert np.array_equal(buffer["robot_input"][:].ravel(), count % 2)
    assert np.array_equal(buffer["robot_switch"][:].ravel(), count % 2 == 1)


@pytest.mark.slow
def test_a_dataset_whose_tracker_was_averaged_takes_episodes_in_which_it_is_not(tmp_path):
    rig = f'{DATASET}[devices.hand]\ndriver = "FlippingTracker"\nrate_hz = 97\n{PATIENT}\n'
    for keys in ('interpolation = "linear"', ""):  # the first is what the first release declared for it
        with Daemon(tmp_path, rig + keys, env=installed(tmp_path)) as daemon:
            verdict = daemon.record(30)
    old, new = map((buffer := daemon.buffer()).get_episode, (0, 1))
    assert np.abs(old["hand_pose"][:, 3]).min() < 3 and np.abs(old["hand_turn"][:, 1]).min() < 0.9
    np.testing.assert_allclose(np.abs(new["hand_pose"][:, 3]), np.pi)
    np.testing.assert_allclose(np.abs(new["hand_turn"][:, 1]), 1)
    numbers = [
        message["number"] for topic, message in read_log(daemon.dataset, verdict["id"]) if topic == "hand"
    ]
    lost = buffer.episodes[1].counts["lost_samples"]["hand"]
    assert 0 < lost <= numbers[-1] - numbers[0] + 2 - len(numbers)
    assert f"hand lost {lost} samples" in verdict["warnings"]


@pytest.mark.slow
def test_a_pedal_joins_and_leaves_and_the_dataset_stays_one(tmp_path):
    for name, rigs in {"joins": (arm(), arm() + PEDAL), "leaves": (arm() + PEDAL, arm())}.items():
        with Daemon(tmp_path / name, rigs[0]) as daemon:
            daemon.record(3)
            trashed = daemon.call("discard")["id"]
        with Daemon(tmp_path / name, rigs[1]) as daemon:
            assert daemon.call("undo")["id"] == trashed
            assert not any("pedal" in warning for warning in daemon.record(3)["warnings"])
        with Daemon(tmp_path / name, rigs[1]) as daemon:
            daemon.record(3)
        assert daemon.buffer().n_episodes == 3 and recorder("verify", daemon.dataset).returncode == 0
        assert not any(
            "pedal" in why
            for row in ReviewedDataset(daemon.dataset).table()["episodes"]
            for why in row["why"]
        )
    merged = recorder(
        "merge", tmp_path / "joins/dataset", tmp_path / "leaves/dataset", "--out", tmp_path / "both"
    )
    assert merged.returncode == 0, merged.stderr
    flags = ReplayBuffer(tmp_path / "both").quality["flags"]
    assert flags.attrs["columns"] == ["robot", "pedal"]
    assert (flags[:, 1] == ABSENT).all() and not (flags[:, 0] & ABSENT).any()
    with Daemon(tmp_path / "after", arm(), dataset=tmp_path / "both") as daemon:
        daemon.record(3)


def test_a_drivers_option_names_and_dictionary_keys_keep_their_case(tmp_path):
    keys = "Kp = 2\nkp = 3\nGains = { Elbow = 4, elbow = 5 }\ngripper = true"
    with Daemon(tmp_path, arm("GainArm", keys), env=installed(tmp_path)) as daemon:
        assert daemon.call("facts")["robot"]["gains"] == [2, 3, {"Elbow": 4, "elbow": 5}]


WRONG = {
    "seven joints": (arm("SevenJointArm"), "sent `joint` with shape (7,), where (6,) was expected"),
    "a short extra": (arm("ShortExtraArm"), "sent `torques` with shape (5,), where (6,) was expected"),
    "a short sample": (sensor('sends = "short"'), "sent `load` with shape (5,), where (6,) was expected"),
    "a turned grid": (sensor('sends = "turned"\nshape = [2, 3]'), "shape (3, 2), where (2, 3) was expected"),
    "a fraction": (sensor('sends = "fraction"'), "`load` that do not fit its int16"),
    "text": (sensor('sends = "text"'), "sent 'heavy' as `load`, where numbers were expected"),
    "a wrong name": (sensor(""), "sent the arrays ['lode'], where ['load'] were expected"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", WRONG)
def test_doctor_names_what_was_sent_and_what_was_expected(tmp_path, name):
    rig, words = WRONG[name]
    checks = json.loads(command(tmp_path, rig, "doctor", "--json").stdout)["checks"]
    failed = [
        check for check in checks if check["status"] == "fail" and check["subject"] in ("robot", "scale")
    ]
    assert len(failed) == 1 and words in failed[0]["text"], checks


@pytest.mark.parametrize("name", ["seven joints", "a turned grid"])
def test_a_daemon_does_not_start_with_a_driver_that_cannot_work(tmp_path, name):
    rig, words = WRONG[name]
    result = command(tmp_path, rig, "run")
    assert result.returncode == 1 and words in result.stderr.splitlines()[-1]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a short extra", "a wrong name"])
def test_a_running_daemon_names_a_misfit_and_starts_no_episode(tmp_path, name):
    rig, words = WRONG[name]
    with Daemon(tmp_path, rig, env=installed(tmp_path), ready=False) as daemon:
        status = daemon.wait_status(lambda status: status["problems"][0]["code"] == "misfit")
        assert words in status["refusals"][0] and words in daemon.cli("start").stderr


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ('interpolation = "linear"', "the interpolation of load, a int16, is hold"),
        ("shape = [1000, 1000]", "2,000,000 bytes, and the limits are"),
        ("shape = [100, 100]\nrate_hz = 2000", "Lower rate_hz"),
        ("rate_hz = 2001", "rate_hz"),
    ],
)
def test_a_sensor_past_a_limit_is_refused_before_anything_runs(tmp_path, keys, words):
    result = command(tmp_path, sensor(keys), "run")
    assert result.returncode == 1 and words in result.stderr and "Traceback" not in result.stderr
    assert not (tmp_path / "dataset").exists()
