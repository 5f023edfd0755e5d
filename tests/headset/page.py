"""What a headset's page sends, with no browser."""

import contextlib
import http.client
import json
import socket
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

from websockets.sync.client import connect

from recorder.console.headset.invitation import invite
from tests.rig import Daemon

AHEAD = (0, 0, -1)
FRAME_S = 1 / 90


def controller(position=(0.2, 1.1, -0.3), orientation=(0, 0, 0, 1), buttons=(), trigger=0.0):
    position = position and [float(value) for value in position]
    return {
        "position": position,
        "orientation": list(orientation),
        "buttons": list(buttons),
        "trigger": trigger,
    }


def get(url, *, cafile=None, **headers):
    parts = urlsplit(url)
    if parts.scheme == "https":
        context = ssl.create_default_context(cafile=cafile)
        connection = http.client.HTTPSConnection(parts.netloc, context=context, timeout=60)
    else:
        connection = http.client.HTTPConnection(parts.netloc, timeout=60)
    connection.request("GET", parts.path, headers=headers)
    response = connection.getresponse()
    response.read()
    connection.close()
    return response


class Started(Daemon):
    """It does not wait for start-up to end, which takes 5 s while a device is silent."""

    def wait_ready(self):
        return self.wait_status(lambda status: "tracking" in status["devices"]["hand"])


class Visitor:
    """A browser that has followed an invitation to a running daemon."""

    def __init__(self, daemon, cafile=None):
        self.invitation = invite(daemon.runtime)
        (self.url,) = self.invitation.urls.values()
        self.set_cookie = get(self.url, cafile=cafile).getheader("set-cookie")
        self._ssl = ssl.create_default_context(cafile=cafile) if cafile else None

    def connect(self, page="a", *, port=None, cookie=None):
        return connect(
            f"{'wss' if self._ssl else 'ws'}://127.0.0.1:{port or self.invitation.port}/api/xr?page={page}",
            additional_headers={"cookie": cookie or self.set_cookie.split(";")[0]},
            ssl=self._ssl,
            proxy=None,
            open_timeout=60,
        )


def answer(link):
    return json.loads(link.recv(60))


class Proxy:
    """Stands for the Wi-Fi. While `flowing` is clear it delivers nothing, and then all that it has held."""

    def __init__(self, port):
        self.flowing = threading.Event()
        self.flowing.set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._join, args=[port], daemon=True).start()

    def _join(self, port):
        with (
            self._listener,
            self._listener.accept()[0] as near,
            socket.create_connection(("127.0.0.1", port)) as far,
        ):
            threading.Thread(target=self._pump, args=[far, near], daemon=True).start()
            self._pump(near, far)

    def _pump(self, source, sink):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                self.flowing.wait()
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)


class Operator:
    """Draws 90 frames a second, with both controllers alike. `sent` has the host's time of each."""

    def __init__(self, link):
        self.position, self.buttons, self.sent = [0.2, 1.1, -0.3], set(), []
        self._link, self._due_s = link, time.monotonic()

    def frame(self, velocity=(0, 0, 0)):
        self._due_s = max(self._due_s + FRAME_S, time.monotonic())
        time.sleep(max(self._due_s - time.monotonic(), 0))
        self.position = [at + m_s * FRAME_S for at, m_s in zip(self.position, velocity, strict=True)]
        hand, now_ns = controller(self.position, buttons=self.buttons), time.monotonic_ns()
        self.sent.append(now_ns)
        time_ms = (now_ns - self.sent[0]) / 1e6
        self._link.send(json.dumps({"time_ms": time_ms, "forward": AHEAD, "left": hand, "right": hand}))

    def move(self, seconds, velocity=(0, 0, 0)):
        for _ in range(round(seconds / FRAME_S)):
            self.frame(velocity)

    def meanwhile(self, work, *arguments):
        """Keep still while another thread waits for something."""
        with ThreadPoolExecutor(1) as pool:
            result = pool.submit(work, *arguments)
            while not result.done():
                self.frame()
        return result.result()

    def press(self, button, seconds=0.1):
        self.buttons.add(button)
        self.move(seconds)
        self.buttons.remove(button)
        self.frame()
