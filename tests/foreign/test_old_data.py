"""docs/old-data.md, run as it is printed."""

import json
import re
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest

from recorder.export.options import ExportOptions
from recorder.export.run import export_dataset
from tests.daemon.test_joint_space import arm_table, input_table, rig
from tests.foreign import bags
from tests.rig import SMALL_CAMERA, Daemon, recorder
from tests.test_snippets import run
from tools.interop.snippets import ROOT, blocks

PAGE = "docs/old-data.md"
RIG = rig(
    f"rate_hz = 30\n[devices.camera_0]\n{SMALL_CAMERA}\n",
    arm_table("robot", "so101"),
    input_table("sim-leader"),
)


def so101_messages():
    names = [*bags.JOINTS[:5], "gripper"]
    messages = [each for each in bags.session() if each[0] == bags.CAMERA]
    for at_ns in range(bags.T0, bags.T0 + 2000 * bags.MS, 20 * bags.MS):
        state = bags.make(
            "sensor_msgs/JointState", at_ns, name=names, position=[*bags.angles(at_ns)[:5], 0.5]
        )
        messages += [(bags.STATES, at_ns, state), ("/joint_commands", at_ns, state)]
    return messages


@pytest.mark.slow
def test_a_lerobot_folder_and_a_bag_train_beside_a_recording(tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "old/bags").mkdir(parents=True)
    (tmp_path / "data").mkdir()
    with Daemon(tmp_path / "rig", RIG) as daemon:
        daemon.record(45)
    daemon.dataset.rename(recorded := tmp_path / "data/pick-cube")
    options = ExportOptions(rename={"camera_0": "wrist"})
    export_dataset(recorded, "lerobot", tmp_path / "old/lerobot", options, quiet=True, workers=1)
    (tmp_path / "old/lerobot/manifest.json").unlink()  # which would state the units
    bags.write_bag(tmp_path / "old/bags/one", so101_messages())

    (listing,) = re.findall(r"`recorder (import .*?)`", (ROOT / PAGE).read_text())
    assert bags.STATES in recorder(*listing.replace("~", str(tmp_path)).split()).stderr
    draft = (rig_file := tmp_path / "data/old-bags.toml").read_text()
    for end, position in (("open", 2), ("closed", 0)):
        draft = re.sub(f"# gripper_{end} = .*", f"gripper_{end} = {position}", draft)
    rig_file.write_text(draft)
    run(tmp_path, "bash", "-ec", "".join(blocks(PAGE, "sh")))
    assert "shoulder_pan.pos (deg) as robot_joint_0 (rad)" in run(
        tmp_path, sys.executable, "-c", *blocks(PAGE, "python")
    )

    assert len(json.loads((tmp_path / "train/all/manifest.json").read_text())["sources"]) == 3
    table = pq.read_table(tmp_path / "train/all/data").to_pydict()
    episodes, states = np.array(table["episode_index"]), np.array(table["observation.state"])
    np.testing.assert_allclose(states[episodes == 1], states[episodes == 0], atol=1e-3)
    np.testing.assert_allclose(states[episodes == 2][0], [*np.degrees(bags.angles(bags.T0)[:5]), 25], atol=1)
