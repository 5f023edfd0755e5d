"""Our server, against a client that shares no code with it."""

import subprocess
import sys

import numpy as np
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from recorder.policy.protocol import pack
from tests.policy.support import packed, unpacked

SERVER = """
from recorder.policy import serve
serve(lambda request: request["state"][None] * 2, port=0, metadata={"recorder": {"history": 2}})
"""


def test_it_answers_reports_an_error_as_text_and_refuses_a_web_page():
    with subprocess.Popen([sys.executable, "-c", SERVER], stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[-1]
            assert url.startswith("ws://127.0.0.1:")
            with connect(url, proxy=None) as link:
                assert unpacked(link.recv(30)) == {"recorder": {"history": 2}}
                link.send(packed({"state": np.arange(3, dtype=">f4")}))
                reply = unpacked(link.recv(30))
                assert reply["actions"].tolist() == [[0, 2, 4]] and reply["server_timing"]["infer_ms"] >= 0
                link.send(packed({}))
                assert "KeyError: 'state'" in link.recv(30)
            with pytest.raises(InvalidStatus), connect(url, proxy=None, origin="http://localhost"):
                pass
        finally:
            server.kill()


def test_an_array_is_sent_in_row_order_however_it_lies_in_memory():
    grid = np.arange(24, dtype=">i2").reshape(2, 3, 4)
    arrays = [grid, grid.T, grid[..., ::-2], grid[0, 0, ::2], grid[0, 0, 1, ...], grid[:0], grid > 5]
    for array in [*arrays, np.broadcast_to(np.float16(2), 3)]:
        sent = unpacked(pack({"array": array}))["array"]
        assert (sent.dtype, sent.shape, sent.tolist()) == (array.dtype, array.shape, array.tolist())
