"""The link outlasts silence. Up to 17.2, websockets keeps the timeout of a socket that it is handed."""

import threading
import time

from websockets.sync.server import serve

from recorder.policy.protocol import pack
from recorder.policy.server_link import ServerLink

CONNECT_S = 1.0


def test_a_server_may_think_for_longer_than_connecting_may_take():
    def think(connection):
        connection.send(pack({}))
        connection.recv()
        time.sleep(1.5 * CONNECT_S)  # silence is the behaviour
        connection.send(pack({"actions": [[1.0, 2.0]]}))

    with serve(think, "127.0.0.1", 0, ping_interval=None) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with ServerLink(f"127.0.0.1:{server.socket.getsockname()[1]}", CONNECT_S) as link:
            assert link.infer({}).tolist() == [[1, 2]]
