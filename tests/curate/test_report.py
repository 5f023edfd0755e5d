import re

import numpy as np
import pytest

from recorder.console.review_data import ReviewedDataset
from recorder.curate.ranking import constant_columns, worth_a_look
from recorder.curate.report.writing import write_report
from recorder.curate.survey import survey_dataset
from recorder.store import DatasetError, ReplayBuffer
from recorder.store.quality import CLAMPED, DARK, HELD, REPEATED
from recorder.work import Progress
from tests.console.conftest import browser, page  # noqa: F401
from tests.curate.samples import files, make, make_foreign, run

TASK = '<img src=x onerror="document.title=1"><script>&amp;'


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    episodes = {
        "good": {"outcome": "success"},
        "held": {"flags": {3: [HELD, 0], 4: [HELD, 0]}},
        "black": {"flags": {5: [DARK, 0]}},
        "idle": {"idle": 15, "steps": 20, "task": TASK},
        "short": {"steps": 2},
        "stuck": {"y_speed": 0},
        "cut": {"status": "faulted", "reason": TASK},
    }
    return make(tmp_path_factory.mktemp("report") / "<b>data", episodes)


def kinds(path):
    survey = survey_dataset(ReplayBuffer(path), Progress(quiet=True))
    found = worth_a_look(survey)
    return survey, {survey.facts[i].episode.id: [finding.kind for finding in found[i]] for i in found}


def test_each_fault_is_found_and_a_good_episode_is_not(dataset):
    survey, found = kinds(dataset)
    assert found == {
        "cut": ["cut short"],
        "held": ["held"],
        "black": ["black frames"],
        "idle": ["idle start"],
        "short": ["odd length"],
        "stuck": ["constant column"],
    }
    assert constant_columns(survey) == ["robot_eef_pose [z, ry, rz]", "action [robot_z, robot_ry, robot_rz]"]


def test_the_console_and_the_report_share_one_order_and_one_wording(tmp_path):
    episodes = {
        "clamped": {"flags": {1: [0, CLAMPED]}},
        "cut": {"status": "faulted", "reason": "unplugged"},
        "held": {
            "flags": dict.fromkeys((1, 2, 3), (HELD, 0)),
            "counts": {"held_steps": {"camera_0": 3}},
            "warnings": ["camera_0 held its last value on 3 steps", "camera_0: too hot"],
        },
        "repeated": {"flags": dict.fromkeys(range(6), (REPEATED, 0)), "outcome": "failure"},
        "short": {"steps": 2},
        "dropped": {"counts": {"dropped_frames": {"camera_0": 1}}},
        "slow": {"warnings": ["slow"]},
        "other": {"steps": 2, "task": "another task"},
    }
    path = make(tmp_path / "set", episodes)
    run("exclude", path, "held")  # a label moves nothing
    rows = [(row["id"], row["why"]) for row in ReviewedDataset(path).table()["episodes"]]
    assert rows == [
        ("cut", ["Faulted: unplugged"]),
        ("held", ["camera_0 held its last value on 3 of 6 steps, from step 1", "camera_0: too hot"]),
        ("short", ["0.2 s long, where 0.6 s is usual"]),
        ("dropped", ["camera_0 dropped 1 frame"]),
        ("clamped", ["robot was limited by the motion gate on 1 of 6 steps, from step 1"]),
        ("slow", ["slow"]),
        ("other", []),
        ("repeated", []),
    ]
    write_report(path, tmp_path / "report.html")
    cards = re.findall(
        r"<article>.*?<code>(.*?)<.*?<ul><li>(.*?)</ul>", (tmp_path / "report.html").read_text(), re.S
    )
    assert [(name, why.split("<li>")) for name, why in cards] == rows[:6]


def test_review_calls_no_episode_of_another_program_clean_before_it_has_seen_the_frames(tmp_path):
    buffer, rng = ReplayBuffer.create(tmp_path / "set", rate_hz=10), np.random.default_rng(0)
    good = rng.integers(256, size=(20, 16, 16, 3), dtype="u1")
    for frames in (good, good * 0, good[[0] * 20]):
        buffer.add_episode({"action": np.linspace([1, 1], [2, 3], 20), "img": frames})
    reviewed, wanted = ReviewedDataset(tmp_path / "set"), [[], ["black frames"], ["held"]]
    tables = [reviewed.table(quick=True)["episodes"] for _ in range(4)]
    assert not any(row["checked"] for row in tables[0]) and all(row["checked"] for row in tables[-1])
    assert all(row["kinds"] == wanted[row["index"]] for rows in tables for row in rows if row["checked"])


@pytest.mark.parametrize("pose_key", ["robot_eef_pose", "unknown"])
def test_a_jump_that_no_arm_could_make_is_found(tmp_path, pose_key):
    buffer = ReplayBuffer.create(tmp_path / "set", rate_hz=10)
    for jump_m in (0, 0.9, 0):
        poses = np.linspace([0, 0, 0.2, 3, 0, 0], [0.3, 0.2, 0.3, 3.2, 0.1, 0.1], 40)
        actions = poses.copy()
        actions[17, 1] += jump_m
        buffer.add_episode({"action": actions, pose_key: poses})
    clean, jumping, _ = sorted(
        ReviewedDataset(tmp_path / "set").table()["episodes"], key=lambda row: row["index"]
    )
    assert clean["why"] == [] and len(jumping["why"]) == 1
    assert jumping["why"][0].startswith("The action jumps at step 17 as no arm could: 0.905")
    assert write_report(tmp_path / "set", tmp_path / "report.html") == (3, 1)


def test_the_page_needs_nothing_else_and_keeps_text_as_text(dataset, tmp_path, page):  # noqa: F811
    out = tmp_path / "report.html"
    assert write_report(dataset, out) == (7, 6)
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(out.as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [out.as_uri()]
    assert (page.inner_text("h1"), page.locator("script").count()) == ("<b>data", 0)
    assert f"Faulted: {TASK}" in page.locator("article").first.inner_text()
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [32] * (6 * 4 + 7 * 2)
    assert page.locator("#timing tr", has_text="camera_0").inner_text().split()[4:] == list("20010")
    assert page.locator("#timing tr", has_text="robot").inner_text().split()[1:4] == ["2.0"] * 3
    assert page.locator("#actions tr", has_text="robot_y").inner_text().split()[2::2] == ["0", "0.1"]


def test_a_foreign_stores_frames_are_judged_by_their_pixels(tmp_path):
    def spoil(number, episode):
        if number == 0:
            episode["img"][4] = 0
        elif number == 1:
            episode["img"][3:10] = episode["img"][2]

    store = make_foreign(tmp_path / "old.zarr", 0, spoil)
    assert kinds(store)[1] == {"0": ["black frames"], "1": ["held"]}
    write_report(store, tmp_path / "report.html")
    assert "img held its last value on 7 of 12 steps, from step 3" in (tmp_path / "report.html").read_text()


def test_damage_and_emptiness_are_reported(tmp_path):
    path = make(tmp_path / "data", {"a": {}})
    ReplayBuffer(path)["camera_1"].frame_path(2).unlink()
    assert kinds(path)[1] == {"a": ["unreadable"]}
    assert write_report(path, tmp_path / "report.html") == (1, 1)
    assert write_report(make(tmp_path / "empty", {}), tmp_path / "report.html") == (0, 0)


def test_a_thousand_odd_episodes_make_a_small_page(tmp_path):
    buffer = ReplayBuffer.create()
    for _ in range(1000):
        buffer.add_episode({"img": np.zeros((2, 8, 8, 3), np.uint8), "action": np.ones((2, 2))})
    out = tmp_path / "r.html"
    assert write_report(buffer.save_to_path(tmp_path / "big.zarr"), out) == (
        1000,
        1000,
    )
    assert out.read_text().count("<img") == 40 * 4 + 30 * 2
    assert out.stat().st_size < 600_000


def test_the_page_never_replaces_another_kind_of_file(dataset):
    before = files(dataset)
    for out in ("episodes/good.json", "replay_buffer.zarr/data/report.html", "raw"):
        with pytest.raises(DatasetError, match="--out"):
            write_report(dataset, dataset / out)
    assert files(dataset) == before


def test_a_cameras_fault_is_shown_with_that_cameras_pictures(tmp_path, page):  # noqa: F811
    episodes = {
        "counted": {"counts": {"dropped_frames": {"camera_1": 2}}},
        "faulted": {"status": "faulted", "reason": "camera_1 is down: unplugged"},
        "warned": {"warnings": ["camera_1: too hot"]},
        "both": {"flags": {2: [DARK, 0]}, "counts": {"dropped_frames": {"camera_1": 1}}},
    }
    write_report(make(tmp_path / "set", episodes), tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    captions = {
        card.locator("code").inner_text(): card.locator("figcaption").all_inner_texts()
        for card in page.locator("article").all()
    }
    assert captions.pop("both") == [f"camera_{n} step {step}" for n, step in ((0, 2), (0, 5), (1, 0), (1, 5))]
    assert list(captions.values()) == [[f"camera_1 step {step}" for step in (0, 1, 3, 5)]] * 3


def test_links_never_hold_the_token(dataset, tmp_path):
    out = tmp_path / "report.html"
    run("report", dataset, "--out", out)
    assert 'href="http://127.0.0.1:8765/review?of=%3Cb%3Edata#cut"' in out.read_text()
    run("report", dataset, "--out", out, "--console", "http://localhost:9/?token=hush")
    assert 'href="http://localhost:9/review?' in out.read_text() and "hush" not in out.read_text()
    with pytest.raises(DatasetError, match="--console"):
        run("report", dataset, "--out", out, "--console", "localhost:9")
