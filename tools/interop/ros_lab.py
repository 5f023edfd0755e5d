"""Start and steer the nodes of tools/emulators/ros_devices.py."""

import json
import os
import subprocess
import sys

from tools.interop import loopback
from tools.interop.environments import ROOT


class Device:
    """`with Device(kind="wrench", topic="/ft") as device:` ends it afterwards."""

    def __init__(self, env=None, **keys):
        self.keys, self._env = keys, os.environ | (env or {})
        self.start()

    def start(self, **changes):
        loopback.require()
        command = [sys.executable, "-m", "tools.emulators.ros_devices", json.dumps(self.keys | changes)]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, cwd=ROOT, env=self._env)

    def set(self, **keys):
        self.process.stdin.write(json.dumps(keys).encode() + b"\n")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
