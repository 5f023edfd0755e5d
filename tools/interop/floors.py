"""Use the recorder with the lowest version of each dependency, and with no extra.

python tools/interop/floors.py WORKDIR
"""

import contextlib
import io
import os
import subprocess
import sys
import tempfile
import urllib.request
from http.cookiejar import CookieJar
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

import av
import numpy as np
import typer.main

from recorder.cli.app import app
from recorder.media.video import rgb_converter
from recorder.store import ReplayBuffer
from tests.archive.samples import run
from tests.rig import SMALL_CAMERA, SMALL_RIG, Daemon
from tools.interop.lowest import check_versions

# Longer than a link may take to open, as a model that compiles on its first request is.
FIRST_ANSWER_S = 15
SLOW_POLICY = f"""
import time
import numpy as np
from recorder.policy import serve

delays_s = iter([{FIRST_ANSWER_S}])

def policy(request):
    time.sleep(next(delays_s, 0))
    return np.tile(request["robot_eef_pose"], (30, 1))

serve(policy, port=0)
"""
EVERY_CODEC = f"""{SMALL_RIG}
[devices.camera_1]
{SMALL_CAMERA}
codec = "h264"
depth = true
"""


def commands(command, words=()):
    yield words, command
    for name, each in getattr(command, "commands", {}).items():
        yield from commands(each, (*words, name))


def answer_to(*words):
    """In this process, since starting one for each command would take a minute."""
    said = io.StringIO()
    with contextlib.redirect_stdout(said), contextlib.redirect_stderr(said):
        try:
            app(list(words), prog_name="recorder")
        except SystemExit as ending:
            return ending.code, said.getvalue()


def check_command_line():
    every = dict(commands(typer.main.get_command(app)))
    needy = [words for words, command in every.items() if any(each.required for each in command.params)]
    assert ("export",) in needy and ("policy", "run") in needy, needy
    for words in every:
        code, said = answer_to(*words, "--help")
        assert code == 0 and "Usage" in said, f"{words} --help: {said}"
    for words in needy:
        code, said = answer_to(*words)
        assert code == 2 and "Missing" in said, f"{words} with no argument: {said}"
    print(f"--help: OK for {len(every)} commands. A missing argument: OK for {len(needy)}")


def check_colours():
    """Each is (200, 50, 45) by the formulas of BT.709, in the limited or the full range."""
    for color_range, yuv in ((1, (85, 111, 195)), (2, (81, 109, 204))):
        planes = np.repeat(np.array(yuv, np.uint8), [1024, 256, 256]).reshape(48, 32)
        frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
        frame.colorspace, frame.color_range = 1, color_range
        np.testing.assert_allclose(rgb_converter()(frame)[0, 0], (200, 50, 45), atol=5)
    print("Another program's video colours: OK")


def record(folder):
    """A dataset with every codec."""
    (folder / "codecs.toml").write_text(EVERY_CODEC)
    run("demo", "--config", folder / "codecs.toml", "--out", folder / "codecs", "--episodes", "2")
    return folder / "codecs"


def check_exports(dataset, formats):
    for name in formats:
        wrist = ["--rename", "camera_0=wrist"] * (name == "umi")
        print(run("export", dataset, "--format", name, "--out", dataset.parent / name, *wrist), end="")


def check_curating(dataset):
    folder = dataset.parent
    run("inspect", dataset)
    run("report", dataset, "--out", folder / "report.html")
    run("sync", dataset, folder / "archive")
    run("verify", folder / "archive")
    run("calibrate", "board", "--out", folder / "board.pdf")
    print("inspect, report, sync, verify and the board: OK")


def check_console(daemon):
    browser = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor(CookieJar())
    )
    with browser.open(daemon.status()["console_url"], timeout=60) as page:
        assert b"<html" in page.read()
    print("The console: OK")


def check_slow_policy(daemon, export):
    with subprocess.Popen([sys.executable, "-c", SLOW_POLICY], stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().split()[-1]
            daemon.enable()
            options = ["--server", address, "--export", export, "--seconds", FIRST_ANSWER_S + 5, "--yes"]
            run("policy", "run", *options, env=daemon.env)
        finally:
            server.kill()
    episode = ReplayBuffer(daemon.dataset).episodes[-1]
    assert episode.status == "complete" and episode.control_steps.get("policy"), episode.reason
    print(f"A policy that takes {FIRST_ANSWER_S} s to answer: OK, {episode.steps} steps")


def main():
    check_versions()
    with tempfile.TemporaryDirectory(prefix="floors-") as scratch:
        folder = Path(scratch)
        os.environ["RECORDER_RUNTIME_DIR"] = str(folder / "nobody")  # so that no real rig gets a command
        check_command_line()
        check_colours()
        print(run("demo", "--out", folder / "demo"), end="")
        check_exports(dataset := record(folder), ("zarr", "zip", "diffusion-policy", "umi"))
        check_curating(dataset)
        with Daemon(folder / "rig", EVERY_CODEC) as daemon:
            check_console(daemon)
            check_slow_policy(daemon, folder / "zarr")


if __name__ == "__main__":
    main()
