"""What a headset's page sends, with no browser."""

import http.client
import json
import ssl
from urllib.parse import urlsplit

from websockets.sync.client import connect

from recorder.console.headset.invitation import invite

AHEAD = (0, 0, -1)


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


def answer(socket):
    return json.loads(socket.recv(60))
