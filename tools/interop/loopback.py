"""Servers that listen on every interface, or call out, run only where loopback is the only one."""

import os
import subprocess
import sys

OUTER = "INTEROP_OUTER_NETWORK"


def enter(*more):
    """Run this script again in a new network namespace. Returns only inside it, with loopback up."""
    if OUTER not in os.environ:
        command = ["unshare", "-rn", *more, sys.executable, *sys.orig_argv[1:]]
        os.execvpe("unshare", command, {**os.environ, OUTER: network()})
    require()
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True, timeout=10)


def enter_for_ros():
    """DDS multicasts by default, and finds its neighbours through shared memory too."""
    enter("--mount", "--ipc")
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/dev/shm"], check=True, timeout=10)
    os.environ.update(ROS_HOME="/dev/shm/ros", ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST")


def require():
    if os.environ.get(OUTER, network()) == network():
        sys.exit("Refusing to start a server outside a network namespace of this script's own.")
    links = subprocess.run(
        ["ip", "-brief", "link", "show", "up"], check=True, timeout=10, capture_output=True
    )
    names = [line.split()[0] for line in links.stdout.decode().splitlines() if line.strip()]
    if others := [name for name in names if name != "lo"]:
        sys.exit(f"Refusing to start a server while {', '.join(others)} is up.")


def network():
    return os.readlink("/proc/self/ns/net")
