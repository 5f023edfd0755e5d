"""What the Review page does for someone who curates: any store, values, search, labels and edits."""

import re
import shutil

import numpy as np
import pytest
import zarr

from recorder.archive.syncing import sync_dataset
from recorder.export.options import ExportOptions
from recorder.export.run import export_dataset
from recorder.store import ReplayBuffer
from recorder.store.labels.editing import update_label
from tests.console.support import Fingers, StallingProxy, at, hold, hold_on_layout
from tests.console.test_review import viewing
from tests.curate.samples import files, make_foreign
from tests.export.samples import make_dataset, needed_by
from tests.rig import wait_for

expect = pytest.importorskip("playwright.sync_api").expect
LONG = "Pick up the small wooden block from the tray and put it down gently on the "


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("review")
    shutil.copytree(make_dataset(folder / "set"), folder / "as recorded")
    with viewing(folder / "set") as url:
        yield folder, at(url, "review")


@pytest.fixture
def dataset(served):
    """The tests share a server, so each puts back the records and the labels."""
    folder, _ = served
    for name in ("episodes", "labels", "history"):
        for file in (folder / "as recorded" / name).glob("*.json"):
            shutil.copyfile(file, folder / "draft")
            (folder / "draft").replace(folder / "set" / name / file.name)
    return folder / "set"


@pytest.fixture
def url(served, dataset):
    return served[1]


def labels(dataset, *names):
    return {e.id: tuple(getattr(e, name) for name in names) for e in ReplayBuffer(dataset).episodes}


def saved(dataset, episode_id, **wanted):
    wait_for(
        lambda: labels(dataset, *wanted)[episode_id] == tuple(wanted.values()),
        lambda: labels(dataset, *wanted),
    )


def opened(page, url, episode_id):
    page.goto(f"{url}#{episode_id}")
    expect(page.locator("#about")).to_contain_text(episode_id)
    expect(page.locator("#position")).to_contain_text("step 0")


@pytest.mark.slow
@pytest.mark.parametrize("form", ["foreign.zarr", "foreign.zip", "zip", "diffusion-policy", "umi"])
def test_any_store_plays_and_is_read_only_where_it_keeps_no_labels(page, dataset, tmp_path, form):
    if is_foreign := form.startswith("foreign"):
        path = make_foreign(tmp_path / "foreign.zarr", 0)
        zarr.open_array(path / "data/action")[1::12, 0] = np.nan
        path = shutil.make_archive(str(tmp_path / "foreign"), "zip", path) if form.endswith("zip") else path
    else:
        export_dataset(dataset, form, tmp_path / "out", ExportOptions(**needed_by(form)), quiet=True)
        path = next((tmp_path / "out").glob("*.zip"), tmp_path / "out")
    before = files(tmp_path)
    with viewing(path) as url:
        page.goto(url)
        expect(page.locator("#rows tr")).to_have_count(3)
        expect(page.locator("#read-only")).to_be_visible()
        expect(page.locator("#position")).to_contain_text("step 0")
        hold(page, "x")
        page.keyboard.press("ArrowRight")
        expect(page.locator("#position")).to_contain_text("step 1")
        expect(page.locator("#plots output").first).to_have_text("NaN" if is_foreign else "0.0150")
        expect(page.locator("#exclude")).to_be_disabled()
        expect(page.locator("#problem")).to_be_hidden()
        assert is_foreign or "place" in page.inner_text("#rows")
        assert (
            page.locator("canvas").first.evaluate("c => c.getContext('2d').getImageData(9,9,1,1).data[3]")
            == 255
        )
    assert files(tmp_path) == before


def test_an_archive_plays_in_place(page, dataset, tmp_path):
    sync_dataset(dataset, tmp_path / "archive")
    before = files(tmp_path / "archive")
    with viewing(tmp_path / "archive") as url:
        opened(page, at(url, "review"), "good-a")
        expect(page.locator("#rows tr")).to_have_count(ReplayBuffer(dataset).n_episodes)
        expect(page.locator("#read-only")).to_be_visible()
        page.fill("#scrubber", "13")
        expect(page.locator("#plots figure").first.locator("output")).to_have_text(["0.1350", "0.1300"])
        opacity = "c => c.getContext('2d').getImageData(9,9,1,1).data[3]"
        assert page.locator("canvas").first.evaluate(opacity) == 255
        expect(page.locator("#problem")).to_be_hidden()
    assert files(tmp_path / "archive") == before


def test_values_are_read_at_a_step_with_axes_and_zoom_beside_the_cameras(page, url):
    opened(page, url, "good-a")
    page.fill("#scrubber", "13")
    plot = page.locator("#plots figure").first
    expect(plot.locator("output")).to_have_text(["0.1350", "0.1300"])
    expect(plot.locator(".y span")).to_have_text(["0.2350", "0.0000"])
    expect(plot.locator(".x span")).to_have_text(["0.00 s", "0.38 s", "0.77 s"])
    for selector in ("#cameras canvas", "#plots figure:nth-child(6)"):
        expect(page.locator(selector).last).to_be_in_viewport(ratio=1)
    page.keyboard.press("+")
    expect(plot.locator(".y span")).to_have_text(["0.1850", "0.0700"])
    page.select_option("#array", "robot_joint")
    expect(page.locator("#plots output")).to_have_text([f"{n}.1300" for n in range(6)])
    page.click("#zoom-out")
    expect(plot.locator(".x span").last).to_have_text("0.77 s")


@pytest.mark.slow
def test_search_filters_and_links_find_episodes_and_a_selection_is_labelled(page, dataset, url):
    update_label(dataset, "good-c", operator="Ann")
    opened(page, url, "good-a")

    def listed(*ids):
        wait_for(
            lambda: sorted(page.locator("#rows a").all_inner_texts()) == sorted(ids),
            lambda: page.inner_text("#rows"),
        )

    for name, value, ids in [
        ("task", "=place", ["good-b"]),
        ("operator", "=Ann", ["good-c"]),
        ("outcome", "untrained", ["failed", "excluded", "faulted"]),
        ("finding", "=cut short", ["faulted"]),
    ]:
        page.select_option(f"#filter-{name}", value)
        listed(*ids)
        page.select_option(f"#filter-{name}", "")
    page.keyboard.press("/")
    page.keyboard.type("GOOD- success")  # most of them are keys elsewhere
    listed("good-a", "good-c")
    page.reload()
    listed("good-a", "good-c")
    page.check("#tick-all")
    page.get_by_role("button", name="Failure", exact=True).click()
    for episode_id in ("good-a", "good-c"):
        saved(dataset, episode_id, outcome="failure")
    assert [i for i, (o,) in labels(dataset, "outcome").items() if o == "failure"] == [
        "good-a",
        "failed",
        "good-c",
    ]

    page.evaluate("location.hash = 'good-b'")
    expect(page.locator("#about")).to_contain_text("good-b")
    hold_on_layout(page, "\u0447", "KeyX")
    saved(dataset, "good-b", excluded=True)
    page.evaluate("location.hash = 'nobody'")
    expect(page.locator("#missing")).to_contain_text("no episode nobody")
    hold(page, "x")
    page.locator("#rows a").first.click()
    hold(page, "n")
    wait_for(lambda: sum(o is None for (o,) in labels(dataset, "outcome").values()) == 3, "the last label")
    assert [i for i, (x,) in labels(dataset, "excluded").items() if x] == ["good-b", "excluded"]


@pytest.mark.slow
def test_a_pass_in_the_order_of_the_labels_gives_each_episode_one(page, tmp_path):
    dataset = make_dataset(tmp_path / "set", {f"e{n}": {"steps": 2} for n in range(8)})
    with viewing(dataset) as url:
        page.goto(url)
        page.click("th[data-sort=label]")
        page.locator("#rows a").first.click()
        for done in range(1, 9):
            hold(page, "s")
            expect(page.locator("#summary")).to_contain_text(f"{done} success")
            page.keyboard.press("ArrowDown")
    assert set(labels(dataset, "outcome").values()) == {("success",)}


def test_no_label_is_lost_to_a_refusal_a_stall_or_a_reload(page, dataset, url):
    with StallingProxy(url) as proxy:
        opened(page, at(proxy.url, "review"), "good-a")
        (in_the_way := dataset / "history/.0.new").mkdir()
        hold(page, "f")
        expect(page.locator("#unsaved")).to_contain_text('good-a: outcome "failure" is not saved')
        in_the_way.rmdir()
        opened(page, at(proxy.url, "review"), "good-b")
        hold(page, "s")
        saved(dataset, "good-b", outcome="success")
        page.reload()
        expect(page.locator("#unsaved")).to_contain_text("good-a")
        page.get_by_text("Try again").click()
        saved(dataset, "good-a", outcome="failure")
        expect(page.locator("#unsaved")).to_be_hidden()

        proxy.stall()
        for key in "fx":
            hold(page, key)
        expect(page.locator("#saving")).to_be_visible()
        page.goto("about:blank")
        proxy.restore()
        page.goto(at(proxy.url, "review"))
        expect(page.locator("#summary")).to_contain_text("2 excluded")
        saved(dataset, "good-b", outcome="failure", excluded=True)


def test_an_episode_that_fails_to_load_shows_its_own_id_and_no_live_button(page, dataset, url):
    opened(page, url, "good-a")
    (dataset / "episodes/good-b.json").write_text("{")
    page.evaluate("location.hash = 'good-b'")
    expect(page.locator("#problem")).to_contain_text("good-b cannot be shown")
    expect(page.locator("#about")).to_contain_text("good-b")
    expect(page.locator("#labels button:enabled")).to_have_count(0)
    expect(page.locator("#player")).to_be_hidden()


def test_a_finger_steps_and_scrolls_without_moving_the_step(tablet, url):
    opened(tablet, url, "good-a")
    fingers, position = Fingers(tablet), tablet.locator("#position")
    for button in ("#forward", "#forward", "#forward", "#back"):
        fingers.tap(0, button)
    expect(position).to_contain_text("step 2")
    fingers.press(0, "#plots svg")
    fingers.slide(0, 3, -80)
    fingers.lift(0)
    assert tablet.input_value("#scrubber") == "2"
    wait_for(
        lambda: (
            fingers.tap(0, "#plots figure:nth-child(4) svg")
            or tablet.input_value("#scrubber") in ("11", "12")
        ),
        "a tap to seek",
    )


def test_long_tasks_show_where_they_differ_and_a_faulted_success_is_not_counted(page, dataset, url):
    update_label(dataset, "good-a", task=LONG + "left plate, and then let go of it")
    update_label(dataset, "faulted", task=LONG + "right plate, and then let go of it", outcome="success")
    opened(page, url, "faulted")
    for end in ("^left plate", "^right plate"):
        tail = page.locator("#rows .tail", has_text=re.compile(end))
        expect(tail).to_be_in_viewport(ratio=1)
    expect(page.locator("#why")).to_contain_text("Not trained on: it is faulted")
    expect(page.locator("#summary")).to_contain_text("3 to train on · 2 success (and 1 cut short)")


def test_the_task_and_the_stages_are_edited(page, dataset, url):
    opened(page, url, "good-a")
    hold(page, "e")
    page.fill("#edit-task", "<b>sfx</b>")
    page.keyboard.press("Enter")
    saved(dataset, "good-a", task="<b>sfx</b>", operator="", outcome="success")
    expect(page.locator("#title")).to_have_text("#0 <b>sfx</b>")
    page.get_by_label("Name of stage 1").fill("grasp")
    page.keyboard.press("Enter")
    saved(dataset, "good-a", stages=["", "grasp"])
    page.fill("#scrubber", "7")
    page.get_by_text("Move here").first.click()
    page.get_by_text("Remove").last.click()
    saved(dataset, "good-a", marks=[7])
    page.fill("#scrubber", "15")
    hold(page, "m")
    saved(dataset, "good-a", marks=[7, 15])
    expect(page.locator("#plots path.stage").first).to_have_attribute("d", re.compile("^M7 0V100M15 0V100$"))
    assert ReplayBuffer(dataset)["stage"][:24].tolist() == [0] * 7 + [1] * 8 + [2] * 9
