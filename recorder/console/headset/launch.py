"""Open the headset's port, and run its server beside a daemon."""

import os
import socket
from pathlib import Path

from recorder.bus.headset import Hand
from recorder.bus.runtime import socket_path
from recorder.console import launch
from recorder.console.headset.invitation import INVITATIONS, reachable_at
from recorder.rig.file import Rig

_USUAL_PORT = 8766


def listen(rig: Rig) -> socket.socket:
    return launch.listen(rig.headset.address, rig.headset.port, usual_port=_USUAL_PORT, whose="headset")


def serve_beside(listener: socket.socket, rig: Rig, *, token: str, runtime_dir: Path) -> None:
    """Returns at once. The server becomes a child process when it is first called."""
    certificate = None
    if rig.headset.link == "wifi":
        from recorder.console.headset.certificate import certificate_path, keep_certificate

        certificate = certificate_path(rig.file)
        keep_certificate(certificate, reachable_at(listener.getsockname()[0]).values())
    path = socket_path(runtime_dir, INVITATIONS)
    Path(path).unlink(missing_ok=True)
    invitations = socket.socket(socket.AF_UNIX)
    invitations.bind(path)
    os.chmod(path, 0o660)
    invitations.listen()
    hands = {side: Hand(each.name, each.arm, each.mapping.buttons) for side, each in rig.hands.items()}
    launch.serve_on_demand(
        "recorder.console.headset.server:serve_on",
        [listener, invitations],
        [token, runtime_dir, hands, certificate],
        name="headset's server",
        place="beside",
    )
