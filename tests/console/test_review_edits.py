"""Review is safe to type in: no refresh takes a key or a click, and no edit reaches what was not in sight."""

import numpy as np
import pytest
import zarr

from recorder.archive.syncing import sync_dataset
from recorder.console.review_pictures import grid_cells
from recorder.store import ReplayBuffer
from recorder.store.labels.editing import update_label
from recorder.store.write.writer import DatasetWriter
from tests.console.support import Fingers, at, hold
from tests.console.test_review import viewing
from tests.console.test_reviewer import dataset, expect, labels, opened, saved, served, url  # noqa: F401
from tests.curate.samples import run
from tests.export.samples import EPISODES, layout, make_dataset, record
from tests.rig import wait_for

# ruff: noqa: F811

NAMES = ["reach", "grasp", "lift"]
TABLETS = [{"width": 1024, "height": 768}, {"width": 768, "height": 1024}]


def box(page, stage):
    return page.get_by_label(f"Name of stage {stage}")


def shows(page, *names):
    found = "boxes => boxes.map(box => box.value)"
    wait_for(lambda: page.locator("#stages input").evaluate_all(found) == list(names), f"the stages {names}")


def refresh(page):
    """As on coming back from another window, which spares the wait for the next poll."""
    with page.expect_response("**/api/review/episodes?quick"):
        page.evaluate("dispatchEvent(new Event('focus'))")


def settled(page):
    expect(page.locator("#saving")).to_be_hidden()


def listed(page):
    return page.locator("#rows a").all_inner_texts()


@pytest.fixture
def named(dataset):
    update_label(dataset, "good-a", stages=NAMES)
    return dataset


@pytest.mark.slow
@pytest.mark.parametrize("way", ["click", "tab", "tap"])
def test_one_name_after_another_is_typed_through_their_saves(request, dataset, url, way):
    page = request.getfixturevalue("tablet" if way == "tap" else "page")
    opened(page, url, "good-a")
    box(page, 0).click()
    page.keyboard.type("reach")
    if way == "tab":
        page.keyboard.press("Tab"), page.keyboard.press("Tab")
    else:
        getattr(box(page, 1), way)()
    page.keyboard.type("tra")
    saved(dataset, "good-a", stages=["reach"])
    settled(page), refresh(page)
    page.keyboard.type("nsfer", delay=30)
    expect(box(page, 1)).to_be_focused()
    page.keyboard.press("Enter")
    saved(dataset, "good-a", stages=["reach", "transfer"], outcome="success", task="pick", marks=None)
    expect(page.locator("#unsaved")).to_be_hidden()


def test_a_refresh_takes_no_click_and_no_focus_in_the_list(page, dataset, url):
    opened(page, url, "good-a")
    page.locator("#rows tr", has_text="good-b").locator(".task").hover()
    page.mouse.down()
    update_label(dataset, "good-b", task="stack")
    refresh(page)
    page.wait_for_timeout(100)  # in which the answer would be drawn
    page.mouse.up()
    expect(page.locator("#title")).to_have_text("#2 stack")
    (tick := page.get_by_label("Select good-c")).focus()
    page.keyboard.press("Space")
    update_label(dataset, "good-c", task="pour")
    refresh(page)
    expect(page.locator("#rows")).to_contain_text("pour")
    expect(tick).to_be_focused()
    expect(tick).to_be_checked()


def test_names_follow_their_marks_and_no_stage_is_empty(page, named, url):
    opened(page, url, "good-a")
    for step in ("0", "20"):
        page.fill("#scrubber", step)
        page.get_by_text("Move here").first.click(force=True)
        page.click("#add-mark", force=True)
    settled(page)
    assert labels(named, "marks")["good-a"] == (None,)
    page.fill("#scrubber", "22")
    page.get_by_text("Move here").first.click()
    saved(named, "good-a", marks=[20, 22], stages=["reach", "lift", "grasp"])
    page.fill("#scrubber", "5")
    hold(page, "m")
    saved(named, "good-a", marks=[5, 20, 22], stages=["reach", "", "lift", "grasp"])


@pytest.mark.parametrize("way", ["mouse", "finger"])
@pytest.mark.slow
def test_a_double_click_removes_one_mark_and_excludes_once(request, named, url, way):
    page = request.getfixturevalue("page" if way == "mouse" else "tablet")
    opened(page, url, "good-a")
    fingers = Fingers(page)
    for selector in ("#stages button:text('Remove')", "#exclude"):
        if way == "mouse":
            page.locator(selector).first.dblclick()
        else:
            fingers.double_tap(selector)
    settled(page)
    saved(named, "good-a", marks=[20], stages=["reach", "lift"], excluded=True)


@pytest.mark.slow
def test_undo_takes_back_each_edit_with_one_more(page, named, url):
    fields = ("outcome", "task", "stages", "marks", "corrected")
    before, n_edits = labels(named, *fields), len(labels(named, "edits")["good-a"][0])
    opened(page, url, "good-a")
    page.click("#failure")
    page.get_by_text("Remove").first.click()
    page.check("#tick-all")
    page.click("#edit-ticked")
    page.keyboard.type("oops\n")
    saved(named, "good-c", task="oops")
    settled(page)
    page.reload()
    expect(page.locator("#title")).to_have_text("#0 oops")
    page.click("#undo")
    saved(named, "good-b", task="place")
    hold(page, "u")
    shows(page, *NAMES)
    page.click("#previous")
    page.keyboard.press("Control+z")
    expect(page.locator("#about")).to_contain_text("good-a")
    saved(named, "good-a", outcome="success")
    assert labels(named, *fields) == before and len(labels(named, "edits")["good-a"][0]) == n_edits + 8
    expect(page.locator("#undo")).to_be_disabled()


def test_a_change_made_elsewhere_is_shown_and_never_overwritten(page, named, url):
    opened(page, url, "good-a")
    box(page, 0).click()
    run("label", named, "good-a", "--marks", "20")
    refresh(page)
    shows(page, "reach", "lift")
    expect(box(page, 0)).to_be_focused()

    page.keyboard.type(" out")
    run("label", named, "good-a", "--stage", "theirs", "--stage", "raise")
    refresh(page)
    shows(page, "reach out", "raise")
    page.keyboard.press("Enter")
    expect(page.locator("#unsaved")).to_contain_text(
        '["reach out","lift"] is not saved. It was changed elsewhere'
    )
    shows(page, "theirs", "raise")

    page.click("#edit")
    update_label(named, "good-a", task="theirs")
    page.keyboard.type(" mine\n")
    expect(page.locator("#unsaved")).to_contain_text("pick mine")
    page.click("#none")
    saved(named, "good-a", outcome=None)
    update_label(named, "good-a", outcome="failure")
    page.click("#undo")
    expect(page.locator("#unsaved li")).to_have_count(3)
    saved(named, "good-a", stages=["theirs", "raise"], marks=[20], task="theirs", outcome="failure")


def test_keys_act_only_on_an_episode_in_the_list(page, dataset, url):
    opened(page, url, "good-a")
    page.keyboard.type("/good-b\n")
    hold(page, "x")
    saved(dataset, "good-b", excluded=True)
    page.click("#filter-search")
    page.keyboard.type("zzz\n")
    expect(page.locator("#missing")).to_contain_text("No episode matches")
    hold(page, "x")
    settled(page)
    assert [i for i, (x,) in labels(dataset, "excluded").items() if x] == ["good-b", "excluded"]
    page.click("#filter-search", click_count=3)
    page.keyboard.type("#5")
    assert listed(page) == ["good-c"]
    page.evaluate("location.hash = 'failed'")
    expect(page.locator("#rows [aria-current] a")).to_have_text("failed")


@pytest.mark.parametrize("ids", [["good-a"], ["good-a", "good-c"], ["good-a", "good-b"]])
@pytest.mark.slow
def test_an_edit_of_only_spaces_keeps_the_tasks(page, dataset, url, ids):
    before = labels(dataset, "task")
    opened(page, url, "good-a")
    for episode_id in ids:
        page.get_by_label(f"Select {episode_id}").check()
    page.click("#edit-ticked")
    page.keyboard.press("Control+a")
    page.keyboard.type("   ")
    page.keyboard.press("Tab")
    page.keyboard.type("Ann\n")
    saved(dataset, ids[-1], operator="Ann")
    assert labels(dataset, "task") == before


@pytest.mark.slow
def test_back_and_reload_keep_the_filters_and_the_sort(page, url):
    opened(page, url, "good-a")
    page.click("#rows a:text('good-c')")
    page.select_option("#filter-outcome", "success")
    page.keyboard.type("/good\n")
    page.dblclick("th[data-sort=index]")
    assert listed(page) == ["good-c", "good-a"]
    for leave in (page.go_back, page.reload, lambda: (page.goto("about:blank"), page.go_back())):
        leave()
        expect(page.locator("#about")).to_contain_text("good-a")
        expect(page.locator("#rows a")).to_have_text(["good-c", "good-a"])
        expect(page.locator("th[aria-sort=descending]")).to_have_text("Episode")
        expect(page.locator("#filter-outcome")).to_have_value("success")


@pytest.mark.slow
def test_zoom_keeps_the_step_under_the_pointer(page, url):
    opened(page, url, "good-a")
    place = (plot := page.locator("#plots svg").first).bounding_box()
    page.mouse.move(place["x"] + 0.75 * place["width"], place["y"] + 20)
    page.keyboard.down("Control")
    page.mouse.wheel(0, -100)
    expect(plot).to_have_attribute("viewBox", "8.5 0 12 100")  # step 18 is still three quarters along
    refresh(page)
    expect(plot).to_have_attribute("viewBox", "8.5 0 12 100")


@pytest.mark.parametrize("size", TABLETS, ids=str)
@pytest.mark.slow
def test_a_finger_goes_through_the_episodes_and_sees_what_is_not_saved(tablet, dataset, url, size):
    tablet.set_viewport_size(size)
    opened(tablet, url, "good-a")
    fingers, order = Fingers(tablet), listed(tablet)
    fingers.tap(0, "#previous")
    expect(tablet.locator("#about")).to_contain_text(order[order.index("good-a") - 1])
    fingers.tap(0, "#next")
    shows(tablet, "", "", "")
    box(tablet, 2).tap()
    tablet.keyboard.type("lift")
    update_label(dataset, "good-a", stages=["theirs"])
    fingers.tap(0, "#failure")
    for selector in ("#unsaved", "#undo", "#rows [aria-current]", "#exclude", "#next", "#add-mark"):
        expect(tablet.locator(selector)).to_be_in_viewport(ratio=0.95)
    assert tablet.evaluate("document.documentElement.scrollWidth") == size["width"]
    saved(dataset, "good-a", outcome="failure")
    fingers.tap(0, "#undo")
    saved(dataset, "good-a", outcome="success", stages=["theirs"])


@pytest.mark.slow
def test_an_archives_view_follows_its_episodes_and_labels(page, tmp_path):
    rig = make_dataset(tmp_path / "rig", {"first": {"steps": 12}})
    sync_dataset(rig, tmp_path / "archive")
    with viewing(tmp_path / "archive") as address:
        opened(page, at(address, "review"), "first")
        with DatasetWriter(rig, layout()) as writer:
            record(writer, "second", 1, 4)
        update_label(rig, "first", stages=NAMES[:2])
        sync_dataset(rig, tmp_path / "archive")
        refresh(page)
        expect(page.locator("#rows tr")).to_have_count(2)
        shows(page, "reach", "grasp")


@pytest.mark.slow
def test_depth_has_a_scale_a_grid_is_drawn_whole_and_integers_are_whole(page, tmp_path):
    touch = np.zeros((3, 4, 8), np.int16)
    touch[1, 3, 7], touch[2, 0, 0] = 412, 824
    depth = np.stack([np.full((16, 16), mm, np.uint16) for mm in (500, 1000, 2000)])
    buffer = ReplayBuffer.create()
    buffer.add_episode({"touch": touch, "top_depth": depth})
    store = buffer.save_to_path(tmp_path / "other.zarr")
    zarr.open_array(store / "data/top_depth").attrs["depth_scale_m"] = 0.001
    with viewing(store) as address:
        opened(page, at(address, "review"), "0")
        expect(page.locator("#cameras .scale span")).to_have_text(["0.5", "1", "2 m"])
        page.keyboard.press("ArrowRight")
        expect(page.locator("#plots output")).to_have_text(["0", "12.8750", "412"])
        expect(page.locator("#plots .y").last.locator("span")).to_have_text(["824", "0"])
        pixel = "(c, [x, y]) => [...c.getContext('2d').getImageData(x, y, 1, 1).data]"
        assert page.locator("#cameras canvas").evaluate(pixel, [5, 5])[0] == (255 + 40) // 2
        (grid := page.locator("#grids canvas")).scroll_into_view_if_needed()
        place = grid.bounding_box()
        assert grid.evaluate(pixel, [7, 3]) == [98, 174, 255, 255] != grid.evaluate(pixel, [6, 3])
        page.mouse.move(place["x"] + place["width"] - 3, place["y"] + place["height"] - 3)
        expect(page.locator("#grids output")).to_have_text("[3, 7] 412")


@pytest.mark.parametrize(
    ("shape", "drawn"),
    [((40,), (1, 2, 32)), ((4, 4, 3), (3, 4, 4)), ((2, 5, 6), (2, 5, 6)), ((2, 4, 4, 3), (3, 8, 4))],
)
def test_a_grid_draws_each_number_once(shape, drawn):
    cells = grid_cells(shape)
    assert cells.shape == drawn and sorted(cells[cells >= 0]) == list(range(np.prod(shape)))
    assert grid_cells((480, 640)).size <= 48 * 48


@pytest.mark.slow
def test_the_report_counts_as_review_does_and_links_into_it(page, tmp_path, url):
    trial = {"steps": 4, "outcome": "success", "control": [2] * 4}
    cut = {"steps": 4, "outcome": "failure", "status": "faulted"}
    other = make_dataset(tmp_path / "other", EPISODES | {"trial": trial, "cut": cut})
    report = tmp_path / "report.html"
    with viewing(other) as address:
        page.goto(address)
        run("report", other, "--out", report, "--console", address)
        page.goto(report.as_uri())
        tags = page.locator("#outcomes .tag").all_inner_texts()
        assert {"success 2", "failure 1", "excluded 1"} <= {*tags}
        page.click("article a:has-text('faulted')")
        expect(page.locator("#about")).to_contain_text("faulted")
        expect(page.locator("#summary")).to_contain_text(
            "2 success · 1 failure · 1 excluded · 1 driven by a policy"
        )

    page.goto(url)  # another dataset, which has the same ids
    run("report", other, "--out", report, "--console", url)
    page.goto(report.as_uri())
    page.click("article a:has-text('faulted')")
    expect(page.locator("#missing")).to_contain_text("episode of other, and this console shows set")
    page.click("#rows a:text('faulted')")
    expect(page.locator("#about")).to_contain_text("faulted")
