"""Who goes ahead of whom, for the processor and the disk."""

import os
import shutil
import subprocess
import sys

import pytest

from recorder.setup.doctor import machine

# As the service starts the daemon, as far as this user may.
PARENT = """
import os, sys
from recorder import child
os.system(f"ionice --ignore -c 2 -n 0 -p {os.getpid()}; ionice --ignore -c 1 -n 7 -p {os.getpid()}")
child.start("tests.daemon.test_precedence:tell", place=sys.argv[1]).wait()
"""


def tell():
    disk = subprocess.check_output(["ionice"], text=True).strip()
    print(os.getsid(0) == os.getpid(), os.nice(0), disk, sep="\n")


@pytest.mark.skipif(not shutil.which("ionice"), reason="needs ionice")
def test_a_driver_has_a_session_of_its_own_and_background_work_stays_behind_it():
    beside, background = (
        subprocess.check_output([sys.executable, "-c", PARENT, place], text=True, timeout=60).splitlines()
        for place in ("beside", "background")
    )
    assert beside[0] == background[0] == "True"
    assert int(beside[1]) == os.nice(0) < int(background[1])
    assert beside[2] in ("realtime: prio 7", "best-effort: prio 0") and background[2] == "best-effort: prio 7"


UNIT, USER = "robot-recorder.service", "user.slice/user-1000.slice/user@1000.service"


@pytest.mark.parametrize(
    ("groups", "files", "status"),
    [
        (f"0::/{UNIT}", {f"{UNIT}/cpu.weight": 1000}, "ok"),
        (f"4:cpu,cpuacct:/{UNIT}\n0::/{UNIT}", {f"cpu/{UNIT}/cpu.shares": 10240}, "ok"),
        (f"4:cpu,cpuacct:/{USER}\n0::/{USER}", {"cpu/user.slice/cpu.shares": 1024}, "warn"),
        (f"0::/{USER}/{UNIT}", {"user.slice/cpu.weight": 100, f"{USER}/{UNIT}/cpu.weight": 1000}, "warn"),
        (f"0::/system.slice/{UNIT}", {}, "warn"),
        ("0::/", {}, "warn"),
    ],
)
def test_doctor_goes_by_the_weight_that_the_kernel_gives_at_the_top(tmp_path, groups, files, status):
    texts = {"proc/7/cgroup": groups} | {f"sys/fs/cgroup/{name}": value for name, value in files.items()}
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert machine.judge_priority(machine.cpu_weight(7, tmp_path)).status == status
