"""Serve from an export's own two files on Python 3.8, which 3D Diffusion Policy uses.

    python tools/interop/python38.py WORKDIR

The trainer is not installed, so a function stands where its network would.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
from websockets.sync.client import connect

SERVER = """
from types import SimpleNamespace
from omegaconf import OmegaConf
from policy_protocol import serve
from serve_policy import kind_of

obs = {"point_cloud": {"shape": [8, 3]}, "agent_pos": {"shape": [7]}}
config = OmegaConf.create({"n_obs_steps": 2, "task": {"dataset": {}, "shape_meta": {"obs": obs}}})
served = kind_of(config)(SimpleNamespace(), config)
about = {"recorder": served.server_options}
serve(lambda request: served.inputs(request)["agent_pos"], port=0, metadata=about)
"""


def main():
    folder = Path(sys.argv[1]).resolve() / "exports/diffusion-policy"
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(folder))
    from policy_protocol import pack, unpack

    assert b"CHECKPOINT" in subprocess.check_output([sys.executable, folder / "serve_policy.py", "--help"])
    request = {"point_cloud": np.ones((2, 8, 6), np.float32), "state": np.arange(14.0).reshape(2, 7)}
    with subprocess.Popen([sys.executable, "-B", "-c", SERVER], cwd=folder, stdout=subprocess.PIPE) as server:
        try:
            with connect(server.stdout.readline().split()[-1].decode()) as link:
                assert unpack(link.recv(30))["recorder"]["keys"] == list(request)
                link.send(pack(request))
                assert np.array_equal(unpack(link.recv(30))["actions"], request["state"])
        finally:
            server.kill()
    print(f"Python {sys.version.split()[0]}: the server asks for `state`, and gives it as `agent_pos`")


if __name__ == "__main__":
    main()
