"""A policy server that shares no code with ours, and rigs to run it on."""

import contextlib
import threading
import time

import msgpack
import numpy as np
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from recorder.client import Client
from tests.rig import PATIENT_DATASET, PATIENT_SAFETY, SIM_ARM, SMALL_CAMERA, Daemon, wait_for

RIG = f"""
[dataset]
{PATIENT_DATASET}
operator = "Ada"
[devices.camera_0]
{SMALL_CAMERA}
[devices.robot]
{SIM_ARM}
gripper = true
[devices.robot.safety]
home_speed_m_s = 0.25
home_turn_rad_s = 1
{PATIENT_SAFETY}
"""


def packed(message):
    def array(a):
        return {b"__ndarray__": True, b"data": a.tobytes(), b"dtype": a.dtype.str, b"shape": a.shape}

    return msgpack.packb(message, default=array)


def unpacked(packet):
    def array(m):
        return np.frombuffer(m[b"data"], m[b"dtype"]).reshape(m[b"shape"]) if b"__ndarray__" in m else m

    return msgpack.unpackb(packet, object_hook=array)


class Server:
    """`answer(request)` gives actions, or bytes or text to send as they are, or None to hang up."""

    def __init__(self, answer, metadata=None, **options):
        self.requests, self.headers, self.closing = [], [], threading.Event()
        self._answer, self._metadata = answer, metadata or {}
        self._server = serve(self._talk, "127.0.0.1", 0, compression=None, max_size=None, **options)
        self.url = f"ws://127.0.0.1:{self._server.socket.getsockname()[1]}"

    def _talk(self, connection):
        self.headers.append(connection.request.headers)
        with contextlib.suppress(ConnectionClosed):
            connection.send(packed(self._metadata))
            for packet in connection:
                self.requests.append(unpacked(packet))
                if (reply := self._answer(self.requests[-1])) is None:
                    return
                connection.send(reply if isinstance(reply, bytes | str) else packed({"actions": reply}))

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._server.shutdown()


def here(request):
    """The action that holds still, from a request in the rig's own keys."""
    return np.r_[request["robot_eef_pose"], request["robot_gripper"]]


def hold(request):
    return np.tile(here(request), (60, 1))


def creep(request, axis=0, speed_m_s=0.02):
    return hold(request) + np.outer(np.arange(60) * speed_m_s / 30, np.eye(7)[axis])


@contextlib.contextmanager
def enabled(folder, rig=RIG, **options):
    with Daemon(folder, rig, **options) as daemon, Client(daemon.runtime) as client:
        daemon.when_ready("enable")
        yield daemon, client


def move(client, actions):
    """Have the arm follow these, one a step, and wait for the last."""
    times_s = time.monotonic() + 0.5 + np.arange(len(actions)) / client.rate_hz
    assert client.schedule(actions, times_s, skip_late=True)
    client.observe(after_s=times_s[-1] + 0.3)


def lift_by_hand(daemon, height_m):
    """Take over with the console's keys, and let go above this height."""

    def is_high():
        arm = daemon.device("robot")
        if not arm["taken_over"]:  # an input device is believed only once it has been seen at rest
            daemon.call("jog")
            daemon.wait_steps(daemon.status()["episode"]["steps"] + 2)
        daemon.call("jog", axes=[0, 0, 1, 0, 0, 0])
        daemon.wait_steps(daemon.status()["episode"]["steps"] + 2)
        return arm["pose"][2] > height_m

    wait_for(is_high)
    daemon.call("jog")


def trials_beside(daemon):
    """The dataset of the one evaluation that was given no `out`."""
    (folder,) = daemon.dataset.parent.glob(f"{daemon.dataset.name}-eval-*")
    return folder
