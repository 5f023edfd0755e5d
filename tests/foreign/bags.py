"""Small ROS bags of a known motion."""

import dataclasses
import functools

import cv2
import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_typestore

T0 = 1_700_000_000 * 10**9
JOINTS = ["waist", "shoulder", "elbow", "roll", "pitch", "twist"]
PUBLISHED = sorted([*JOINTS, "finger"])
MS = 1_000_000
CAMERA, STATES, COMMANDS = "/cam/image_raw/compressed", "/joint_states", "/arm_controller/commands"


@functools.cache
def types(ros=2):
    return get_typestore(Stores.ROS1_NOETIC if ros == 1 else Stores.ROS2_HUMBLE)


def make(kind, at_ns=None, ros=2, **given):
    """A message with zeros for whatever is not given. A table stands for a message inside it."""
    name, values = kind if "/msg/" in kind else kind.replace("/", "/msg/"), {}
    if at_ns is not None:
        given["header"] = {"stamp": {"sec": at_ns // 10**9, "nanosec": at_ns % 10**9}, "frame_id": "base"}
    for field, (node, of) in types(ros).fielddefs[name][1]:
        if node == Nodetype.NAME:
            values[field] = make(of, None, ros, **given.get(field, {}))
        elif node == Nodetype.BASE:
            values[field] = given.get(field, "" if of[0] == "string" else 0)
        elif of[0][0] == Nodetype.NAME:
            values[field] = [make(of[0][1], None, ros, **each) for each in given.get(field, [])]
        else:
            items, dtype = given.get(field, [0] * of[1]), of[0][1][0]
            items = np.frombuffer(items, np.uint8) if isinstance(items, bytes) else items
            values[field] = items if dtype == "string" else np.array(items, dtype).ravel()
    return types(ros).types[name](**values)


def angles(at_ns):
    return np.arange(6) * 0.3 + 0.1 * (at_ns - T0) / 1e9


def pixels(number):
    return np.random.default_rng(number).integers(0, 255, (24, 32, 3), np.uint8)


def jpeg(number):
    return cv2.imencode(".jpg", pixels(number)[..., ::-1])[1].tobytes()


def frame_ns(number):
    return T0 + 7 * MS + number * 50 * MS


def session(seconds=2.0, ros=2):
    """Each message with its topic and arrival: a late camera, an arm, a wrench, and targets from 0.5 s."""
    messages = []
    for number in range(round(seconds * 20)):
        picture = make("sensor_msgs/CompressedImage", frame_ns(number), ros, format="jpeg", data=jpeg(number))
        messages.append((CAMERA, frame_ns(number) + (60 + number % 3 * 9) * MS, picture))
    for at_ns in range(T0, T0 + round(seconds * 1e9), 10 * MS):
        by_name = dict(zip(JOINTS, angles(at_ns), strict=True)) | {"finger": 0.03}
        position = [by_name[name] for name in PUBLISHED]
        state = make(
            "sensor_msgs/JointState", at_ns, ros, name=PUBLISHED, position=position, velocity=[0.1] * 7
        )
        wrench = make("geometry_msgs/WrenchStamped", at_ns, ros, wrench={"force": {"z": (at_ns - T0) / 1e9}})
        messages += [(STATES, at_ns + MS, state), ("/ft", at_ns + 2 * MS, wrench)]
        if at_ns >= T0 + 500 * MS and at_ns % (20 * MS) == 0:
            target = make("std_msgs/Float64MultiArray", None, ros, data=[*angles(at_ns) + 0.01, 0.01])
            messages.append((COMMANDS, at_ns, target))
    return messages


def restamped(message, by_ns):
    at_ns = message.header.stamp.sec * 10**9 + message.header.stamp.nanosec + by_ns
    return dataclasses.replace(message, header=make("geometry_msgs/PointStamped", at_ns).header)


def write_bag(path, messages, storage="MCAP", compression="NONE", spare_bytes=0):
    """A ROS 1 bag if the path ends in .bag."""
    store, connections = types(1 if path.suffix == ".bag" else 2), {}
    if path.suffix == ".bag":
        writer, serialise = rosbag1.Writer(path), store.serialize_ros1
    else:
        writer = rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[storage])
        writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
        serialise = store.serialize_cdr
    with writer:
        for topic, logged_ns, message in sorted(messages, key=lambda each: each[1]):
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, message.__msgtype__, typestore=store)
            data = message if isinstance(message, bytes) else serialise(message, message.__msgtype__)
            writer.write(connections[topic], logged_ns, bytes(data) + bytes(spare_bytes))
    return path
