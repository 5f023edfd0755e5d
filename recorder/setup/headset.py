"""Bring a headset to the recorder's page through its USB cable, with Android's `adb`."""

import shlex
import shutil
import subprocess

from recorder import child
from recorder.device.driver import Finding
from recorder.schema.errors import UserError

INSTALL_ADB = 'Run: sudo apt install adb. Or set link = "wifi" in the rig\'s [headset] table.'
NO_NETWORK = Finding("link", "fail", "This machine is on no network.", "Connect it to the headset's.")
_PATIENCE_S = 20
_PLUG_IN = (
    "Plug in one headset, which must be in developer mode, and allow USB debugging when it asks. "
    "With several devices, set ANDROID_SERIAL to one that `adb devices` lists."
)


def has_adb() -> bool:
    return shutil.which("adb") is not None


def open_by_usb(port: int, url: str) -> None:
    """Lead the headset's own loopback port to ours, and open the address in its browser."""
    if not has_adb():
        raise UserError("A headset on USB needs adb, which is not installed.", fix=INSTALL_ADB)
    _adb("reverse", f"tcp:{port}", f"tcp:{port}")
    # Other users can read a command line, and the address lets its holder in.
    _adb("shell", given=f"am start -a android.intent.action.VIEW -d {shlex.quote(url)}\n")


def _adb(*arguments: str, given: str = "") -> None:
    try:
        code, said = child.run_program(["adb", *arguments], given, _PATIENCE_S)
    except subprocess.TimeoutExpired as error:
        raise UserError(f"`adb {arguments[0]}` did not answer in {_PATIENCE_S} s.", fix=_PLUG_IN) from error
    if code:
        raise UserError(f"`adb {arguments[0]}` failed: {' '.join(said.split())}.", fix=_PLUG_IN)
