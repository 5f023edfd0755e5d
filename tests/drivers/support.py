"""Shared by the tests of the real drivers."""

import ctypes
import importlib
import time
from pathlib import Path

import msgspec
import pytest

from recorder.device.driver import Context


def needs(module, system_library=None):
    """A mark that skips, with the reason, where a vendor library cannot load."""
    try:
        importlib.import_module(module)
        if system_library:
            ctypes.CDLL(system_library)
    except (ImportError, OSError) as error:
        return pytest.mark.skip(reason=f"{module} cannot load: {error}")
    return pytest.mark.skipif(False, reason="")


def make(driver_type, **options):
    return driver_type(
        msgspec.convert(options, driver_type.options_type), Context("device", Path("/nonexistent"))
    )


def until(condition, timeout_s=20):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.002)
    return result
