"""Runs a driver's own calibration in a terminal, with no daemon. The operator moves the device by hand."""

import os
import select
import sys
from collections.abc import Callable
from contextlib import closing
from typing import Any

from recorder.child.calls import Callee
from recorder.device.settings import Launch
from recorder.rig.file import Device, Rig
from recorder.rig.text import RigError, nearest
from recorder.schema.errors import UserError


def choose_device(rig: Rig, kind: str, name: str | None) -> Device:
    devices = {device.name: device for device in rig.of_kind(kind)}
    if not devices:
        raise RigError(f"{rig.file} has no {kind}. Add one, or let `recorder init` find it.")
    if name is None and len(devices) == 1:
        return next(iter(devices.values()))
    if name not in devices:
        raise RigError(f"Say which {kind} with --device. {nearest(name or '', devices)}")
    return devices[name]


def ask(text: str, poll: Callable[[], object]) -> None:
    """Show an instruction, and call `poll` over and over until Enter is pressed."""
    print(f"{text} Then press Enter.", flush=True)
    # A byte at a time, so that no buffer hides a line from `select`.
    while True:
        if not select.select([sys.stdin], [], [], 0.002)[0]:
            poll()
        elif (typed := os.read(sys.stdin.fileno(), 1)) == b"\n":
            return
        elif not typed:
            raise UserError("The input ended, so nothing was written.", fix="Run this in a terminal.")


def calibrate(device: Device) -> dict[str, Any]:
    """The rig keys that the device's driver found."""
    with closing(Callee(device.python, in_terminal=True)) as callee:
        return callee.call(f"{__name__}:guide", device.launch(), returns=dict[str, Any], timeout_s=None)


def guide(launch: Launch) -> dict[str, Any]:
    """In the driver's own process, which has the terminal meanwhile."""
    with closing(launch.driver()) as driver:
        return driver.calibrate(ask)
