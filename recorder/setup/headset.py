"""Check a headset's way to the recorder's page, and open the one through its USB cable with `adb`."""

import shlex
import shutil
import subprocess

from recorder import child
from recorder.console.headset.invitation import reachable_at
from recorder.console.headset.launch import listen
from recorder.device.driver import Finding
from recorder.rig.file import Rig
from recorder.schema.errors import UserError

_NO_ADB = "A headset on USB needs adb, which is not installed."
_INSTALL_ADB = 'Run: sudo apt install adb. Or set link = "wifi" in the rig\'s [headset] table.'
NO_NETWORK = Finding("link", "fail", "This machine is on no network.", "Connect it to the headset's.")
_PATIENCE_S = 20
_PLUG_IN = (
    "Plug in one headset, which must be in developer mode, and allow USB debugging when it asks. "
    "With several devices, set ANDROID_SERIAL to one that `adb devices` lists."
)


def judge_link(rig: Rig, *, is_served: bool) -> Finding:
    """While a daemon runs, the port is taken and is not tried."""
    if rig.headset.link == "usb" and not shutil.which("adb"):
        return Finding("link", "fail", _NO_ADB, _INSTALL_ADB)
    if not is_served:
        try:
            with listen(rig) as listener:
                if not reachable_at(listener.getsockname()[0]):
                    return NO_NETWORK
        except UserError as error:
            return Finding("link", "fail", error.what, "Correct the rig's [headset] table.")
    return Finding(
        "link", "ok", f"by {rig.headset.link}; `recorder headset` lets it in while the daemon runs"
    )


def open_by_usb(port: int, url: str) -> None:
    """Lead the headset's own loopback port to ours, and open the address in its browser."""
    if not shutil.which("adb"):
        raise UserError(_NO_ADB, fix=_INSTALL_ADB)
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
