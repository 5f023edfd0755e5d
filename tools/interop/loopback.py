"""Reverb and franky-sim listen on every interface, so they run only where loopback is the only one."""

import os
import subprocess
import sys

_OUTER = "INTEROP_OUTER_NETWORK"


def enter():
    """Run this script again in a new network namespace. Returns only inside it, with loopback up."""
    if _OUTER not in os.environ:
        os.execvpe(
            "unshare", ["unshare", "-rn", sys.executable, *sys.argv], {**os.environ, _OUTER: _network()}
        )
    require()
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True, timeout=10)


def require():
    if os.environ.get(_OUTER, _network()) == _network():
        sys.exit("Refusing to start a server outside a network namespace of this script's own.")
    links = subprocess.run(
        ["ip", "-brief", "link", "show", "up"], check=True, timeout=10, capture_output=True
    )
    names = [line.split()[0] for line in links.stdout.decode().splitlines() if line.strip()]
    if others := [name for name in names if name != "lo"]:
        sys.exit(f"Refusing to start a server while {', '.join(others)} is up.")


def _network():
    return os.readlink("/proc/self/ns/net")
