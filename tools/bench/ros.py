"""What a ROS 2 camera's process costs, beside a bare rclpy subscriber and a bare encode."""

import json
import subprocess

from tools.interop.environments import ENVIRONMENTS, ROOT, build

from .workload import clip_path


def ros(folder, report):
    python = build(next(each for each in ENVIRONMENTS if each.name == "ros"))
    command = [python, "-m", "tools.bench.ros_camera", folder, clip_path(0)]
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True, timeout=300)
    for kind, ms in json.loads(done.stdout.splitlines()[-1]).items():
        print(f"  {kind}, ms of CPU a frame: " + ", ".join(f"{name} {each:.2f}" for name, each in ms.items()))
        ratio = ms["driver"] / (ms["subscriber"] + ms["encode"])
        report(f"a {kind} camera over a bare subscriber and a bare encode", ratio, most=1.5)
