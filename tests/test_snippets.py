"""Every code block in the manual is run exactly as printed, or is listed here with the reason why not."""

import json
import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import tomllib

from recorder.rig.file import load_rig
from recorder.store import ReplayBuffer
from recorder.store.check.repair import repair_dataset
from tests.model import urdfs
from tests.model.urdfs import six
from tests.rig import PATIENT, PATIENT_DATASET, PATIENT_SAFETY, SIM_ARM, Daemon, recorder
from tests.store.samples import as_format_1
from tools.interop.snippets import ROOT, blocks

PAGES = ["README.md", *(f"docs/{page.name}" for page in sorted(ROOT.glob("docs/*.md")))]
PAGES.remove("docs/old-data.md")  # tests/foreign/test_old_data.py has the sources that it needs
RUN_BY_INTEROP = ["docs/acme.md", "docs/export-lerobot.md", "docs/tianshou.md"]
RUN_BELOW = [
    f"docs/{name}.md" for name in ("policies", "deploying", "drivers", "sensors", "arm-driver", "actuators")
]
NOT_RUN = {
    r"sudo |pip install|\S*python[\d.]* -m (venv|pip)": "it installs software or changes the machine",
    r"make (demo|test|example|interop|bench)": "it builds an environment; `make test` would run itself",
    r"recorder (init|doctor|run|status|open|policy)": "it needs a robot, or the service just installed",
    r"PYTHONPATH=.* train\.py": "it needs Diffusion Policy's checkout",
    r"python \S*serve_policy|uv run|lerobot-": "it needs a trainer; `make interop` runs LeRobot's",
    r"recorder .* --ray ": "it needs a cluster; `make interop` starts one",
    r"\.venv/bin/pytest": "it would run the tests within a test",
    r"recorder import": "it needs another program's files, which tests/foreign makes",
    r"recorder inspect PATH": "it is a synopsis",
}
RIG = f"""
[dataset]
{PATIENT_DATASET}
[devices.camera_0]
driver = "sim-camera"
sim = {{ truth = true, drift_ppm = -50 }}
{PATIENT}
[devices.robot]
{SIM_ARM}
sim = {{ truth = true }}
[devices.robot.safety]
{PATIENT_SAFETY}
[devices.teleop]
driver = "sim-teleop"
{PATIENT}
"""


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [line for line in lines if not line.startswith("#") and not re.match("|".join(NOT_RUN), line)]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Three real takes, of which the first two are given the ids that the manual shows."""
    (rig := tmp_path_factory.mktemp("recorded") / "rig.toml").write_text(RIG)
    done = recorder("demo", "--config", rig, "--out", path := rig.with_name("d"), "--seconds", 1.5)
    assert done.returncode == 0, done.stderr
    shown = re.findall(r"\d{8}T\S+", "".join(blocks("docs/curating.md", "sh")))
    as_format_1(path)  # which has no checksum of an id
    for old, new in zip(ReplayBuffer(path).episode_ids, shown, strict=False):
        for file in (path / "replay_buffer.zarr/meta/episode_ids/0", path / f"episodes/{old}.json"):
            file.write_bytes(file.read_bytes().replace(old.encode(), new.encode()))
        for file in list(path.glob(f"*/{old}.*")):
            file.rename(file.with_stem(new))
    repair_dataset(path)
    return path


@pytest.fixture
def home(tmp_path, recorded):
    for name in ("data/pick-cube", "data/pick-cube-2", "recorder-demo", "DATASET"):
        shutil.copytree(recorded, tmp_path / name)
    pusht = ReplayBuffer.create()
    frames = np.random.default_rng(0).integers(0, 256, (20, 8, 8, 3)).astype(np.float32)
    pusht.add_episode({"img": frames, "action": np.zeros((20, 2)), "state": np.zeros((20, 5))})
    pusht.save_to_path(tmp_path / "pusht.zarr")
    return tmp_path


def run(home, *command, **env):
    env = {
        **os.environ,
        "HOME": str(home),
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    } | env
    done = subprocess.run(command, cwd=home, env=env, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p, "python") and p not in RUN_BY_INTEROP + RUN_BELOW]
)
def test_python_runs(page, home):
    if "torch" in (source := "".join(blocks(page, "python"))) and not find_spec("torch"):
        pytest.skip("torch is not installed")
    run(home, sys.executable, "-c", source)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
def test_commands_run(page, home):
    if "rsync" in (script := "\n".join(commands(page))) and not shutil.which("rsync"):
        pytest.skip("rsync is not installed")
    assert run(home, "bash", "-ec", script)


@pytest.mark.parametrize("page", RUN_BY_INTEROP)
def test_the_pages_that_need_a_trainer_are_run_by_interop(page):
    assert any(f'run_python("{page}"' in script.read_text() for script in ROOT.glob("tools/interop/*.py"))


@pytest.mark.slow
def test_the_policy_loop_has_every_chunk_taken(tmp_path):
    with Daemon(tmp_path, RIG) as daemon:
        daemon.when_ready("enable")
        daemon.wait_status(lambda status: not status["refusals"])
        run(tmp_path, sys.executable, "-c", *blocks("docs/policies.md", "python"), **daemon.env)
    assert [(each.status, each.outcome) for each in daemon.buffer().episodes] == [("complete", "success")]


@pytest.mark.slow
def test_the_printed_server_holds_the_arm_still(tmp_path):
    (source,) = blocks("docs/deploying.md", "python")
    command = [sys.executable, "-c", source.replace("port=8000", "port=0")]
    with (
        Daemon(tmp_path, RIG) as daemon,
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server,
    ):
        try:
            url = server.stdout.readline().split()[-1]
            daemon.when_ready("enable")
            done = daemon.cli("policy", "run", "--server", url, "--seconds", 2, "--yes")
        finally:
            server.kill()
    assert done.returncode == 0, done.stderr
    assert np.ptp(daemon.buffer()["robot_eef_pose"][-20:, :3], axis=0).max() < 0.005


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "name", "key", "shape"),
    [
        ("docs/drivers.md", "stripe", "camera_0", (480, 640, 3)),
        ("docs/sensors.md", "fingertip", "tip_pressure", (4, 4)),
        ("docs/arm-driver.md", "six", "robot_eef_pose", (6,)),
        ("docs/actuators.md", "trolley", "action", (4,)),
    ],
)
def test_a_driver_passes_the_test_that_is_printed_beside_it_and_records(page, name, key, shape, tmp_path):
    driver, test = blocks(page, "python")
    project, rig = blocks(page, "toml")
    ((group, points),) = tomllib.loads(project)["project"]["entry-points"].items()
    files = {f"my_lab/{name}.py": driver, "test_it.py": test}
    files["my_lab-1.dist-info/METADATA"] = "Name: my-lab\nVersion: 1\n"
    files["my_lab-1.dist-info/entry_points.txt"] = f"[{group}]\n{name} = {points[name]}\n"
    for path, text in files.items():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(text)
    assert " passed" in run(tmp_path, sys.executable, "-m", "pytest", "-q", "test_it.py")
    rig = f"[dataset]\n{PATIENT_DATASET}\n{rig}{PATIENT}"
    rig += "".join(f"\nsafety.{line}" for line in PATIENT_SAFETY.splitlines() if "safety." in rig)
    six(tmp_path / "run")
    with Daemon(tmp_path / "run", rig, env={"PYTHONPATH": str(tmp_path)}) as daemon:
        assert daemon.record(5)["status"] == "complete"
    assert daemon.buffer()[key][4].shape == shape


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "toml") and p not in RUN_BELOW])
def test_rig_files_load(page, tmp_path):
    """A block may be only the part of a rig that its page is about. A handheld gripper's rig has no arm."""
    urdfs.written(tmp_path / "arm.urdf", urdfs.SIX)
    for block in blocks(page, "toml"):
        needed = {"camera_0": "sim-camera"} | ({} if "fingertips" in block else {"robot": "sim-arm"})
        block = re.sub(r'(?m)^python = ".*"', f'python = "{sys.executable}"', block)
        rest = (
            f'[devices.{k}]\ndriver = "{v}"\n' for k, v in needed.items() if f"[devices.{k}]" not in block
        )
        (tmp_path / "rig.toml").write_text("".join(rest) + block)
        assert load_rig(tmp_path / "rig.toml", tmp_path / "d").devices


@pytest.mark.slow
def test_the_expected_structure_is_one_that_inspect_takes(home):
    (block,) = blocks("docs/reinforcement-learning.md", "json")
    (home / "wanted.json").write_text(block)
    done = recorder(
        "inspect",
        home / "DATASET",
        "--spec",
        "--obs",
        "camera_0",
        "--expect",
        "wanted.json",
        "--json",
        cwd=home,
    )
    assert [each["field"] for each in json.loads(done.stdout)["mismatches"]] == [
        "action"
    ]  # ours has no gripper
