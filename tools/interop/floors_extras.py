"""Use each extra at its lowest version. No device, bucket or cluster is contacted.

python tools/interop/floors_extras.py WORKDIR
"""

import importlib
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from torch.utils.data import DataLoader

from recorder.archive.bucket import BucketObjects
from recorder.client.dm_env import RobotEnvironment
from recorder.client.gymnasium import RobotEnv
from recorder.train.torch import SequenceDataset
from tests.rig import Daemon
from tools.interop.environments import extras_on_oldest_python
from tools.interop.floors import check_exports, record
from tools.interop.lowest import check_versions

LIBRARIES = "pyrealsense2 rtde_control rtde_receive pyspacemouse dynamixel_sdk scservo_sdk franky ray"
LIBRARIES += " yourdfpy recorder.foreign.importing.bags recorder.foreign.importing.hdf5.episodes"


def check_torch(dataset):
    batch = next(iter(DataLoader(SequenceDataset(dataset), batch_size=4)))
    assert batch["obs"]["camera_0"].shape == (4, 2, 3, 64, 96) and batch["action"].shape == (4, 16, 6)
    print("A DataLoader: OK")


def check_environments(folder):
    with Daemon(folder) as daemon:
        daemon.enable()
        for kind in (RobotEnv, RobotEnvironment):
            environment = kind(daemon.runtime, action="delta")
            try:
                environment.reset()
                environment.step([0.0] * 6)
            finally:
                environment.close()
    print("Gymnasium and dm_env: OK")


def check_bucket_client():
    """Making the client sends nothing, and is where an old botocore refuses our options."""
    options = {"key": "none", "secret": "none", "endpoint_url": "http://127.0.0.1:9"}
    BucketObjects("s3://lab/floors", options)._connect().connect()
    print("The S3 client: OK")


def main():
    check_versions(extras_on_oldest_python())
    for library in LIBRARIES.split():
        importlib.import_module(library)
    check_bucket_client()
    with tempfile.TemporaryDirectory(prefix="floors-") as scratch:
        check_exports(dataset := record(Path(scratch)), ("lerobot", "lerobot-v2", "rlds"))
        check_torch(dataset)
        check_environments(Path(scratch) / "rig")


if __name__ == "__main__":
    main()
