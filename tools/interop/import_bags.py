"""Import a bag of rclpy's own serialised messages, and compare every step with what was sent.

python tools/interop/import_bags.py
"""

# ruff: noqa: E402
# ROS is imported only once this script is inside its namespace.

import contextlib
import io
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from tools.interop import loopback

loopback.enter_for_ros()

import numpy as np
from geometry_msgs.msg import WrenchStamped
from PIL import Image as Picture
from rclpy.serialization import serialize_message
from rosbags import rosbag2, typesys
from sensor_msgs.msg import CompressedImage, Image, JointState

from recorder.foreign.importing.run import import_dataset
from recorder.ros.draft import Topic, draft_rig
from recorder.ros.pictures import colour_frame
from recorder.schema.errors import DatasetError
from recorder.store import ReplayBuffer

START_NS, STEPS = 1_700_000_000 * 10**9, 30
JOINTS = ["pan", "lift", "elbow"]


def stamped(message, at_ns):
    message.header.stamp.sec, message.header.stamp.nanosec = divmod(START_NS + at_ns, 10**9)
    return START_NS + at_ns, message


def messages(pixels):
    """By topic, each message with its stamp. Every step falls on a sample of every topic."""
    sent = {
        name: [] for name in ("/a/image/compressed", "/b/image", "/ft", "/joint_command", "/joint_states")
    }
    for number, rgb in enumerate(pixels):
        Picture.fromarray(rgb).save(jpeg := io.BytesIO(), "JPEG")
        raw = Image(width=160, height=120, step=480, encoding="bgr8", data=rgb[..., ::-1].tobytes())
        sent["/b/image"].append(stamped(raw, at_ns := number * 40_000_000))
        sent["/a/image/compressed"].append(
            stamped(CompressedImage(format="jpeg", data=jpeg.getvalue()), at_ns)
        )
    for number in range(STEPS * 20):
        at_ns, angles, wrench = number * 2_000_000, np.sin(number / 99 + np.arange(3)), WrenchStamped()
        wrench.wrench.force.z = float(number)
        sent["/ft"].append(stamped(wrench, at_ns))
        sent["/joint_states"].append(
            stamped(JointState(name=JOINTS[::-1], position=angles[::-1].tolist()), at_ns)
        )
        sent["/joint_command"].append(
            stamped(JointState(name=JOINTS, position=(angles + 0.1).tolist()), at_ns)
        )
    return sent


def kind(message):
    return f"{type(message).__module__.split('.')[0]}/msg/{type(message).__name__}"


def check(folder, sent, pixels, storage):
    bag, out, store = folder / "bag", folder / "out", typesys.get_typestore(typesys.Stores.ROS2_KILTED)
    with rosbag2.Writer(bag, version=9, storage_plugin=storage) as writer:
        for topic, own in sent.items():
            connection = writer.add_connection(topic, kind(own[0][1]), typestore=store)
            for at_ns, message in own:
                writer.write(
                    connection, at_ns + (45 if "image" in topic else 1) * 10**6, serialize_message(message)
                )
    with contextlib.suppress(DatasetError):
        import_dataset(bag, out, quiet=True)
    # rclpy's own objects must give the same rig file as the bag's.
    topics = [
        Topic(name, kind(own[0][1]), [m for _, m in own], [at for at, _ in own]) for name, own in sent.items()
    ]
    np.testing.assert_string_equal((folder / "out.toml").read_text(), draft_rig(topics, keeps_pixels=True))
    assert import_dataset(bag, out, config=folder / "out.toml", quiet=True)["problems"] == []
    buffer, equal = ReplayBuffer(out), np.testing.assert_array_equal
    jpegs = [Picture.open(io.BytesIO(message.data)) for _, message in sent["/a/image/compressed"]]
    equal(buffer["camera_0"][:], np.array(jpegs))
    equal(buffer["camera_1"][:], pixels)
    equal([colour_frame(message).rgb for _, message in sent["/b/image"]], pixels)
    equal(buffer["robot_joint"][:], [message.position[::-1] for _, message in sent["/joint_states"][::20]])
    equal(buffer["action"][:], [message.position for _, message in sent["/joint_command"][::20]])
    equal(buffer["ft_force"][:][:, 2], np.arange(STEPS) * 20)
    assert not buffer.quality["flags"][:].any()
    print(f"{storage.name}: {buffer.n_steps} steps equal rclpy's messages: OK")


def main():
    pixels = np.random.default_rng(0).integers(0, 255, (STEPS, 120, 160, 3), np.uint8)
    sent = messages(pixels)
    for storage in rosbag2.StoragePlugin:
        with tempfile.TemporaryDirectory(prefix="bags-") as scratch:
            check(Path(scratch), sent, pixels, storage)


if __name__ == "__main__":
    main()
