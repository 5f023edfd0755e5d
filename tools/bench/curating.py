"""The Review page on a large dataset, in a real browser; a prune; and moving a long take."""

import contextlib
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import sync_playwright

from recorder.store import ReplayBuffer
from tests.console.conftest import OFFLINE
from tests.console.support import at
from tests.console.test_review import viewing
from tests.rig import recorder, wait_for

from .filling import fill
from .rigs import ARM, daemon_on

RIG = "".join(f'[devices.camera_{n}]\ndriver = "sim-camera"\nwidth = 64\nheight = 48\n' for n in range(3))


def filled(folder, rig, episodes, steps, jpegs=()):
    (folder / "rig.toml").write_text(rig)
    fill(folder / "rig.toml", folder / "dataset", episodes, steps, synced=False, jpegs=jpegs)
    os.sync()
    return folder / "dataset"


def review(folder, report):
    """Each visit has a new server, which has read nothing yet. The files are in the kernel's cache."""
    dataset, times_s = filled(folder, RIG + ARM, 5000, 10), []
    wanted = ReplayBuffer(dataset).episode_ids[1234]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        for visit in range(5):
            with viewing(dataset) as url, contextlib.closing(browser.new_page()) as page:
                page.request.get(url)  # the server is up
                start_s = time.monotonic()
                page.goto(at(url, "review"))
                # A locator's own wait looks only every half second, and this at every frame.
                page.wait_for_function("() => document.body.textContent.includes('5000 of 5000 shown')")
                listed_s = time.monotonic() - start_s
                page.fill("#filter-search", wanted)
                page.wait_for_function(
                    "id => document.querySelector('#rows a')?.textContent === id", arg=wanted
                )
                times_s.append(time.monotonic() - start_s)
                print(f"  listed in {listed_s:.2f} s")
                if not visit:
                    page.get_by_text("checked so far").wait_for(state="hidden", timeout=300_000)
                    print(f"  every finding in {time.monotonic() - start_s:.0f} s")
    report(
        "seconds from opening Review on 5,000 episodes to a search's result, worst of 5", max(times_s), most=2
    )


def prune(folder, report):
    dataset = filled(folder, RIG + ARM, 500, 100)

    def inodes():
        return {
            entry.inode()
            for n in range(3)
            for entry in os.scandir(f"{dataset}/replay_buffer.zarr/data/camera_{n}")
            if entry.name[0] != "."
        }

    before, start_s = inodes(), time.monotonic()
    recorder("prune", dataset, ReplayBuffer(dataset).episode_ids[0], "--yes").check_returncode()
    print(f"  {time.monotonic() - start_s:.1f} s, for the {len(after := inodes()):,} frames that stay")
    report("frames copied in pruning the first of 500 episodes", len(after - before), most=0)


def discard(folder, report, steps=9000, rig=RIG + ARM):
    """Three cameras for five minutes. The frames are small, since a hard link costs the same at any size."""
    dataset = filled(folder, rig, 1, 30)  # so that the long take is not the only one
    with daemon_on(folder, rig, dataset=dataset) as daemon, ThreadPoolExecutor(1) as pool:

        def move(what, command):
            """Starts the next take as soon as the daemon allows, and checks that this take is whole."""
            start_s = time.monotonic()
            moving = pool.submit(lambda: (daemon.call(command, episode=long), time.monotonic() - start_s))
            time.sleep(0.05)  # the start must not overtake it
            next_id = daemon.when_ready("start")["id"]
            started_s = time.monotonic() - start_s
            moved, moved_s = moving.result()
            daemon.wait_steps(60)
            verdict = daemon.call("stop")
            assert moved["steps"] >= steps and verdict["status"] == "complete", (moved, verdict)
            print(f"  {3 * moved['steps']:,} frames were moved, durably, in {moved_s:.2f} s")
            report(f"seconds from {what} until the next take started", started_s, most=1)
            daemon.call("discard", episode=next_id)

        long = daemon.start()
        wait_for(lambda: time.sleep(1) or daemon.status()["episode"]["steps"] >= steps, timeout_s=steps / 10)
        move("discarding the running take", "discard")
        move("its undo", "undo")
        move("discarding it as the last saved take", "discard")
