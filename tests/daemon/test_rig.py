import codecs
from pathlib import Path

import pytest

from recorder.cli.run import bundled
from recorder.rig import arrays
from recorder.rig.file import load_rig
from recorder.rig.text import RigError

RIG = bundled("ur-realsense.toml").read_text()
PUCK = '[devices.puck]\ndriver = "sim-teleop"\n'


def load(tmp_path, content):
    file = tmp_path / "rig.toml"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    rig = load_rig(file)
    arrays.layout(rig)
    return rig


@pytest.mark.parametrize(
    "file", sorted(bundled("sim.toml").parent.glob("*.toml")), ids=lambda file: file.name
)
def test_the_bundled_rigs_give_diffusion_policys_keys(file):
    keys = {array.key for array in arrays.layout(load_rig(file, Path("unused"))).arrays}
    arm = "left" if file.name in ("two-arms.toml", "vr.toml") else "robot"
    own = {"camera_0", f"{arm}_eef_pose", f"{arm}_joint_vel"}
    own = {"wrist", "hand_eef_pose", "hand_gripper"} if file.name == "handheld.toml" else own
    assert {"timestamp", "action", "stage", *own} <= keys


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + RIG.encode(),
        RIG.replace("\n", "\r\n"),
        RIG.replace("\n", "\r"),
    ],
    ids=["bom", "crlf", "cr"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, content):
    assert load(tmp_path, content).resolved() == load(tmp_path, RIG).resolved()


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("width", "widht", ["devices.camera_0.widht", "Did you mean `width`"]),
        ("fps = 30", "FPS = 30", ["devices.camera_0.FPS", "Did you mean `fps`"]),
        ("fps = 30", "fps = 30.0", ["devices.camera_0.fps", "no decimal point"]),
        ("rate_hz = 30", "Rate_Hz = 30", ["dataset.Rate_Hz", "Did you mean `rate_hz`"]),
        ('"jpeg"', '"JPEG"', ["devices.camera_0.codec", "Did you mean `jpeg`"]),
        ('"jpeg"', "\u201cjpeg\u201d", ["codec = ", "plain straight ones"]),
        ('"realsense"', '"RealSense"', ["devices.camera_0.driver", "Did you mean `realsense`"]),
        ("fps = 30", "extrinsics = { Pose = [] }", ["camera_0.extrinsics.Pose", "Did you mean `pose`"]),
        ("fps = 30", 'sync = "folower"', ["devices.camera_0.sync", "Did you mean `follower`"]),
        (RIG, PUCK + 'buttons = { left = "recrod" }', ["devices.puck.buttons", "Did you mean `record`"]),
        (RIG, PUCK + 'locked_axes = ["x", "RZ"]', ["puck.locked_axes[1]", "Did you mean `rz`"]),
        (RIG, PUCK + "sim.faults = [{ knd = 1 }]", ["puck.sim.faults[0].knd", "Did you mean `kind`"]),
        ("[dataset]", "[datset]", ["Did you mean `dataset`"]),
        ("workspace_max_m", "workspace_max", ["devices.robot.safety.workspace_max", "`workspace_max_m`"]),
        ('"012345678901"', "112345678901", ["devices.camera_0.serial", "in quotes"]),
        ('"012345678901"', "012345678901", ["serial", "in quotes"]),
        ('"realsense"', '"realsens"', ["Did you mean `realsense`"]),
        ('"jpeg"', '"jpg"', ["devices.camera_0.codec", "Did you mean `jpeg`"]),
        ("rate_hz = 30", "rate_hz = 20", ["dataset.rate_hz", "30, 15, 10"]),
        ("rate_hz = 30", "rate_hz = nan", ["dataset.rate_hz", "expected a number"]),
        ("rate_hz = 30", 'reference = "camera0"', ["Did you mean `camera_0`"]),
        ("rate_hz = 30", "chunk_steps = { camera_0 = 4 }", ["chunk_steps.camera_0", "one frame a chunk"]),
        ("fps = 30", 'fps = "fast"', ["devices.camera_0.fps", "expected a whole number"]),
        ("[0.3, -0.3, 0.35]", "[400, -0.25, 500]", ["in metres"]),
        ("[0.3, -0.3, 0.35]", "[0.4, -0.9, 0.5]", ["must be below"]),
        ("[0.3, -0.3, 0.35]", "[0.4, 0.5]", ["workspace_max_m", "length 3"]),
        (RIG[RIG.index("[devices.robot.safety]") :], "", ["devices.robot.safety", "needs a workspace box"]),
        ("devices.camera_0", "devices.action", ["`action`", "Rename"]),
        ("devices.camera_0", 'devices."../x"', ["Rename"]),
        ('"spacemouse"', '"spacemouse"\narm = "robt"', ["Did you mean `robot`"]),
        ('"spacemouse"', '"spacemouse"\n[devices.b]\ndriver = "sim-arm"', ["teleop.arm", "several arms"]),
        ('path = "~/data/pick-cube"', "", ["dataset.path", "--dataset"]),
        (RIG, "", ["devices", "at least one"]),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_a_wrong_rig_gets_its_file_the_key_and_the_fix(tmp_path, old, new, words):
    with pytest.raises(RigError) as error:
        load(tmp_path, RIG.replace(old, new))
    for word in ["rig.toml", *words]:
        assert word in str(error.value)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_file_in_another_encoding_is_told_so(tmp_path, encoding):
    with pytest.raises(RigError, match="Save the file as UTF-8"):
        load(tmp_path, f"# caf\u00e9\n{RIG}".encode(encoding))


def test_a_relative_dataset_path_is_beside_the_rig_file(tmp_path):
    assert load(tmp_path, RIG.replace("~/data/", "")).dataset.path == str(tmp_path / "pick-cube")
