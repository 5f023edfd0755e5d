"""Put emulated hardware under a vendor library when, and only when, a process imports it."""

import importlib
import importlib.util
import os
import sys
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


if "EMULATED_BENCH" in os.environ:
    sys.meta_path.insert(0, AttachOnImport())
