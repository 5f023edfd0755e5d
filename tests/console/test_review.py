import contextlib
import json
import signal
import subprocess
import sys
import urllib.error
import urllib.request

import imagecodecs
import numpy as np
import pytest

from recorder.console import review_plots
from recorder.console.review_data import NotFound, ReviewedDataset
from recorder.schema.arrays import Declaration, Declarations
from recorder.store import DatasetError, ReplayBuffer
from recorder.store.quality import HELD, REPEATED
from recorder.store.write.writer import DatasetWriter
from tests.console.support import at, hold
from tests.rig import wait_for
from tests.store import samples

HTML = '<img src=x onerror="document.title=1"><b>push</b>'
VIEW = "import typer; from recorder.cli.dataset import view; typer.run(view)"


@pytest.fixture
def writer(tmp_path):
    with DatasetWriter(tmp_path / "set", samples.LAYOUT, fs=samples.Unsynced()) as writer:
        yield writer


def take(writer, steps, task="push", **ending):
    episode_id = samples.begin(writer, task=task)
    samples.add(writer, steps)
    samples.finish(writer, **ending)
    return episode_id


@contextlib.contextmanager
def viewing(path):
    with subprocess.Popen(
        [sys.executable, "-c", VIEW, path, "--port=0"], stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.send_signal(signal.SIGTERM)


def test_a_long_episode_is_bounded_and_keeps_single_steps():
    values, flags = np.random.default_rng(0).random(500_000), np.zeros((500_000, 2), np.uint8)
    values[123_457], flags[123_457, 0], flags[::2, 1] = 9, HELD, REPEATED
    trace = review_plots.trace(values)
    assert len(trace["steps"]) <= 802
    assert trace["values"][trace["steps"].index(123_457)] == 9
    held, repeated = review_plots.flag_lanes(flags, ["a", "b"])
    assert (held["steps"], held["spans"]) == (1, [[122_500, 123_750]])
    assert repeated["spans"] == [[0, 500_000]]
    assert len(review_plots.stage_marks(np.arange(500_000))) == 400
    assert review_plots.stage_marks(np.array([0, 0, 1, 1])) == [{"step": 2, "stage": 1}]


def test_each_action_column_is_paired_with_its_own_arm():
    arrays = {
        "a_eef_pose": ("pose", "a", ("x", "y"), [1, 2]),
        "a_eef_pose_vel": ("numbers", "a", ("x", "y"), [3, 4]),
        "b_gripper": ("gripper", "b", ("gripper",), [5]),
        "action": ("action", "", ("a_x", "a_y", "b_gripper", "c_x"), [0, 0, 0, 0]),
    }
    declared = Declarations({k: Declaration(k, (len(a[3]),), "float64", *a[:3]) for k, a in arrays.items()})
    plots = review_plots.plots(declared, lambda key: np.array([arrays[key][3]]))
    states = {plot["name"]: plot["state"] and plot["state"]["values"] for plot in plots}
    assert states == {"a_x": [1], "a_y": [2], "b_gripper": [5], "c_x": None}


def test_a_dataset_is_followed_from_nothing_through_a_discard(tmp_path):
    reviewed = ReviewedDataset(tmp_path / "set")
    assert reviewed.table()["episodes"] == []
    with DatasetWriter(tmp_path / "set", samples.LAYOUT, fs=samples.Unsynced()) as writer:
        assert reviewed.table()["episodes"] == []
        first = samples.begin(writer)
        for n in range(2):
            samples.add(writer, [n])
            writer.checkpoint()
            assert reviewed.frame(first, "camera", n) == (samples.jpeg(samples.image(n)), "image/jpeg")
        assert [(row["status"], row["steps"]) for row in reviewed.table()["episodes"]] == [("recording", 2)]
        samples.finish(writer)
        writer.discard()
        second = take(writer, [10, 11])
        with pytest.raises(NotFound, match="discarded"):
            reviewed.frame(first, "camera", 0)
        writer.undo()
    assert reviewed.frame(first, "camera", 1)[0] == samples.jpeg(samples.image(1))
    depth = imagecodecs.png_decode(reviewed.frame(second, "depth", 0)[0])
    assert depth.shape == (16, 24) and depth[0, 0] > depth[-1, -1]
    for camera, step in (("camera", 2), ("action", 0)):
        with pytest.raises(NotFound):
            reviewed.frame(second, camera, step)


def test_damage_is_named_and_hides_no_other_episode(writer):
    first, second, _ = (take(writer, [n]) for n in (0, 2, 3))
    (writer.path / f"episodes/{first}.json").write_text("{")
    chunk = writer.path / "replay_buffer.zarr/data/camera/1.0.0.0"
    chunk.write_bytes(chunk.read_bytes()[:-9])
    reviewed = ReviewedDataset(writer.path)
    assert [row["status"] for row in reviewed.table()["episodes"]] == ["unreadable", "unreadable", "complete"]
    with pytest.raises(DatasetError, match="step 1 does not match its checksum"):
        reviewed.frame(second, "camera", 0)


def test_a_bad_label_is_refused_and_changes_nothing(writer):
    good = take(writer, [0], outcome="success")
    with viewing(writer.path) as url:

        def asking(episode_id, **change):
            return json.dumps({"dataset": str(writer.path), "ids": [episode_id], "change": change}).encode()

        for body, status, why in [
            (asking(good, outcome="great"), 400, "great"),
            (asking(good, exclude=True), 400, "exclude"),
            (b"\xff", 400, "Send JSON"),
            (b" " * (2**20 + 1), 413, "at most"),
            (asking("gone", excluded=True), 409, "gone"),
        ]:
            with pytest.raises(urllib.error.HTTPError) as refusal:
                urllib.request.urlopen(at(url, "api/review/labels"), body, 30)
            with refusal.value as reply:
                assert reply.code == status and why in json.load(reply)["error"]
    assert [(e.outcome, e.excluded) for e in ReplayBuffer(writer.path).episodes] == [("success", False)]


@pytest.mark.slow
def test_episodes_are_played_and_labelled_from_the_keyboard(writer, page):
    from playwright.sync_api import expect

    def labels():
        return [(e.outcome, e.excluded) for e in ReplayBuffer(writer.path).episodes]

    def press(*keys):
        for key in keys:
            hold(page, key) if len(key) == 1 else page.keyboard.press(key)

    take(writer, range(10), task=HTML, status="faulted", reason="unplugged")
    take(writer, range(10, 20))
    with viewing(writer.path) as url:
        page.goto(url)
        expect(page.locator("#position")).to_have_text("0.00 s · step 0")
        expect(page.locator("#title")).to_have_text(f"#0 {HTML}")
        expect(page.locator("#rows tr").first).to_contain_text("unplugged")
        expect(page.locator("#lanes")).to_contain_text("camera held")
        assert page.locator("main img, #rows b").count() == 0
        assert page.locator("#record-link").is_hidden()

        press("f", "x", "ArrowDown", "x", "x", "S")
        wait_for(lambda: labels() == [("failure", True), ("success", False)], labels)
        expect(page.locator("#about")).to_contain_text(ReplayBuffer(writer.path).episode_ids[1])
        expect(page.locator("#position")).to_contain_text("step 0")
        press("ArrowRight", "ArrowRight", "ArrowLeft")
        expect(page.locator("#position")).to_have_text("0.03 s · step 1")
        page.click("#exclude")
        press("Space", "n")
        expect(page.locator("#position")).to_have_text("0.30 s · step 9")
        green = page.locator("canvas").first.evaluate("c => c.getContext('2d').getImageData(5,5,1,1).data[1]")
        assert abs(green - 19 * 7) <= 3
        wait_for(lambda: labels() == [("failure", True), (None, True)], labels)

        page.click("th[data-sort=rank]")
        expect(page.locator("#rows tr").last).to_contain_text("unplugged")
        writer.discard()
        expect(page.locator("#rows tr")).to_have_count(1)
        expect(page.locator("#missing")).to_contain_text("may have been discarded")
        press("ArrowDown")
        expect(page.locator("#title")).to_contain_text("#0")
        expect(page.locator("#position")).to_contain_text("step 0")  # one that fails to load takes no label
    press("s")
    expect(page.locator("#unsaved")).to_contain_text("not saved")
