"""Get each driver's description from its table in the rig file, in the interpreter that will run it."""

import contextlib
import json
import os
import sys
from pathlib import Path
from typing import Any

import msgspec

from recorder import child
from recorder.child.calls import Callee, ChildError
from recorder.device.description import DriverDescription, describe, device_kinds, kind_of
from recorder.device.driver import Arm, Context, Driver, GripperDriver
from recorder.device.process.lifeline import BLOCKING_CALL_S
from recorder.device.settings import driver_names, load_driver
from recorder.model.robot import Robot
from recorder.rig.text import RigError, as_table, convert, keys_of, known_keys, nearest
from recorder.schema.errors import UserError

_EXAMPLE = 'as in python = "~/venvs/arm/bin/python"'


def interpreter(table: dict[str, Any], rig_file: Path, where: str) -> Path | None:
    """Its links are kept, since a virtual environment's `python` is a link to the system's."""
    if (given := table.get("python")) is None:
        return None
    if not isinstance(given, str):
        raise RigError(f"{where}.python: expected a path in quotes, {_EXAMPLE}.")
    python = rig_file.resolve().parent / os.path.expanduser(given)
    if not (os.path.isfile(python) and os.access(python, os.X_OK)):
        why = "is no program" if os.path.exists(python) else "was not found"
        raise RigError(f"{where}.python: {python} {why}. Give the interpreter's path, {_EXAMPLE}.")
    return python


class Describer(contextlib.ExitStack):
    """The devices of one interpreter share a process, since its imports may take seconds."""

    def __init__(self) -> None:
        super().__init__()
        self._callees: dict[Path, Callee] = {}

    def describe(
        self, name: str, table: dict[str, Any], python: Path | None, urdf: Robot | None
    ) -> DriverDescription:
        if python is None:
            with contextlib.redirect_stdout(sys.stderr):  # ours may be JSON
                # Through the same form, so that a driver is read alike wherever it runs.
                packed = child.packed(_describe(name, table, urdf))
                return child.unpacked(json.loads(packed), DriverDescription)
        try:
            if python not in self._callees:
                self._callees[python] = Callee(python)
                self.callback(self._callees[python].close)
            return self._callees[python].call(
                f"{__name__}:describe_there",
                name,
                table,
                urdf,
                returns=DriverDescription,
                timeout_s=BLOCKING_CALL_S,
            )
        except ChildError as error:
            fix = error.fix or "Check that it is a Python in which the driver's module can be imported."
            raise RigError(f"devices.{name}.python: {error.what}", fix=fix) from error
        except UserError as error:
            raise RigError(error.what, fix=error.fix) from error


def describe_there(name: str, table: dict[str, Any], urdf: Robot | None) -> DriverDescription:
    description = _describe(name, table, urdf)
    module = sys.modules[load_driver(table["driver"]).__module__]
    return msgspec.structs.replace(description, files=(child.__file__, module.__file__ or sys.prefix))


def _describe(name: str, table: dict[str, Any], urdf: Robot | None) -> DriverDescription:
    where = f"devices.{name}"
    driver_type = _driver_type(table, where)
    if (kind := kind_of(driver_type)) is None:
        raise RigError(
            f"{where}.driver: `{table['driver']}` must be a driver of one of these kinds: "
            f"{', '.join(device_kinds())}. A gripper goes in [devices.ARM.carries]."
        )
    ours = device_kinds()[kind]
    keys = map(keys_of, filter(None, (ours.settings, ours.mapping)))
    driver = _driver(driver_type, Context(name, Path(), robot=urdf), table, where, *keys)
    if isinstance(driver, Arm) and "carries" in table:
        driver.carried_gripper = _carried(driver, table["carries"], f"{where}.carries")
    try:
        return describe(driver, kind)
    except UserError as error:
        raise RigError(f"{where}: {error}") from error


def _driver(
    driver_type: type[Driver], context: Context, table: dict[str, Any], where: str, *ours: set[str]
) -> Any:
    keys = keys_of(driver_type.options_type)
    known_keys(table, where, keys.union(*ours))
    options = convert({key: table[key] for key in table if key in keys}, driver_type.options_type, where)
    try:
        return driver_type(options, context)
    except UserError as error:
        raise RigError(f"{where}: {error}") from error


def _carried(arm: Arm, table: Any, where: str) -> GripperDriver:
    driver_type = _driver_type(as_table(table, where), where)
    if GripperDriver not in getattr(driver_type, "__mro__", ()):
        raise RigError(
            f"{where}.driver: `{table['driver']}` is no GripperDriver. Make it a device of the rig."
        )
    if arm.gripper() is not None:
        raise RigError(f"{where}: the arm has a gripper of its own. Remove one of the two.")
    return _driver(driver_type, arm.context, table, where, {"driver"})


def _driver_type(table: dict[str, Any], where: str) -> type[Driver]:
    names, name = driver_names(), table.get("driver")
    if name is None:
        typo = next((f"Is `{key}` meant as that? " for key in table if key.lower().startswith("dr")), "")
        raise RigError(f"{where}: needs the key `driver`. {typo}{nearest('', names)}")
    if name not in names:
        raise RigError(
            f"{where}.driver: no driver is called {name!r} in {sys.executable}. {nearest(str(name), names)} "
            "Install its package there, or give `python` the interpreter that has it."
        )
    try:
        return load_driver(name)
    except Exception as error:
        raise RigError(
            f"{where}.driver: `{name}` cannot be loaded in {sys.executable} ({error}). Reinstall its package."
        ) from error
