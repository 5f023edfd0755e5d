"""Put emulated hardware under a vendor library when, and only when, a process imports it."""

import importlib
import importlib.util
import os
import sys
import time
from pathlib import Path

EMULATORS = {"pyrealsense2": "tools.emulators.realsense_device", "easyhid": "tools.emulators.hidapi"}


class AttachOnImport:
    def find_spec(self, name, path=None, target=None):
        emulator = EMULATORS.pop(name, None)
        spec = importlib.util.find_spec(name) if emulator else None
        if spec is None:
            return None
        load = spec.loader.exec_module

        def load_and_attach(module):
            load(module)
            sys.path.append(str(Path(__file__).resolve().parents[3]))
            importlib.import_module(emulator).attach(Path(os.environ["EMULATED_BENCH"]))

        spec.loader.exec_module = load_and_attach
        return spec


def shift_wall_clock(offset_file):
    true_ns = time.time_ns
    time.time_ns = lambda: true_ns() + int(offset_file.read_text())
    time.time = lambda: time.time_ns() / 1e9


if "EMULATED_BENCH" in os.environ:
    sys.meta_path.insert(0, AttachOnImport())
    if (offset_file := Path(os.environ["EMULATED_BENCH"], "wall-clock")).exists():
        shift_wall_clock(offset_file)
