"""ROS 2 lives in a shell's variables. This carries them to a rig's drivers, which a service also starts."""

import contextlib
import os
import re
import shlex
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from recorder.child.calls import Callee
from recorder.device.process.lifeline import BLOCKING_CALL_S
from recorder.rig.file import Rig
from recorder.schema.errors import UserError
from recorder.setup.unit_needs import ServiceError

_SURVEY, _DRIVERS, _DOMAIN = "recorder_drivers.ros2.survey", "ros2-", "ROS_DOMAIN_ID"
_SETTINGS = re.compile(r"(ROS|RMW|CYCLONEDDS|FASTRTPS|FASTDDS|NDDS|ZENOH)_\w+", re.A)
_PATHS = ("AMENT_PREFIX_PATH", "LD_LIBRARY_PATH", "PYTHONPATH")


def survey() -> tuple[list[str], str]:
    """A line for each topic, and the tables of a rig file."""
    with contextlib.closing(Callee()) as callee:
        return callee.call(f"{_SURVEY}:survey", returns=tuple[list[str], str], timeout_s=BLOCKING_CALL_S)


def launcher(variables: Mapping[str, str]) -> str:
    """A script for a device's `python`. It states even domain 0, so that no other shell changes that."""
    kept = {name: value for name, value in variables.items() if name in _PATHS or _SETTINGS.fullmatch(name)}
    kept[_DOMAIN] = kept.get(_DOMAIN) or "0"
    lines = ["#!/bin/sh", "# Python, with ROS 2 as it was in the shell that ran `recorder init --ros2`."]
    lines += [f"export {name}={shlex.quote(value)}" for name, value in sorted(kept.items())]
    return "\n".join([*lines, f'exec {shlex.quote(sys.executable)} "$@"', ""])


def check_service(rig: Rig, home: Path) -> None:
    """Refuse a driver that would lack ROS under the service, or would join another domain's robot."""
    wanted = {_DOMAIN, *filter(_SETTINGS.fullmatch, os.environ)}
    devices = {d.python: d.name for d in rig.devices.values() if d.settings.driver.startswith(_DRIVERS)}
    for python, name in devices.items():
        script = f"the script that devices.{name}.python names"
        try:
            with _only({"PATH": os.defpath, "HOME": str(home)}), contextlib.closing(Callee(python)) as callee:
                names = callee.call(f"{_SURVEY}:variable_names", returns=set[str], timeout_s=BLOCKING_CALL_S)
        except UserError as error:
            raise ServiceError(
                f"The service has none of your shell's variables, and then {error.what}",
                fix=f"Source ROS 2 in {script}. `recorder init --ros2` writes such a script.",
            ) from error
        if missing := ", ".join(sorted(wanted - names)):
            raise ServiceError(
                f"The service has none of your shell's variables, so {name} would run without {missing}.",
                fix=f"Export that in {script}. State the domain even if it is 0.",
            )


@contextlib.contextmanager
def _only(variables: Mapping[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.clear()
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)
