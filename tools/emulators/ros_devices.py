"""A real rclpy node that publishes as one device would. Each line of JSON on its input changes its settings.

python -m tools.emulators.ros_devices '{"kind": "wrench", "topic": "/ft", "rate_hz": 200}'
"""

import array
import json
import math
import select
import sys
import time
from types import SimpleNamespace

import cv2
import numpy as np

from tools.interop import loopback

USUAL = {
    "rate_hz": 30,
    "reliable": True,
    "delay_s": 0.0,  # from a measurement to its message
    "offset_s": 0,  # of its stamps from the system's clock
    "drift": 0.0,
    "size": [160, 120],
    "clip": None,  # a file of raw frames
    "joints": [],
    "sway_rad": 0.0,
    "fault": None,  # "stuck", "still", "reversed" or "silent"
    "spoil": 0,  # this many of its next messages cannot be used
}
FOCAL_PX = 123.0


def picture(number, width=160, height=120):
    """Red, green and blue differ, and the first pixel counts the frames."""
    rgb = np.empty((height, width, 3), np.uint8)
    rgb[:] = 200, 100, 40
    rgb[:, number % width] = 255
    rgb[0, 0] = number % 256, number // 256, 0
    return rgb


def messages(keys, number, measured_s):
    """By topic."""
    from geometry_msgs.msg import WrenchStamped
    from sensor_msgs.msg import CameraInfo, CompressedImage, Image, JointState

    (width, height), is_spoiled = keys.size, keys.spoil > 0
    if keys.kind == "wrench":
        wrench = WrenchStamped()
        wrench.wrench.force.x, wrench.wrench.force.y = measured_s, math.nan if is_spoiled else float(number)
        return {keys.topic: wrench}
    if keys.kind == "joints":
        angles = [angle + keys.sway_rad * math.sin(measured_s) for angle in keys.joints]
        named = [(f"j{at}", math.nan if is_spoiled else angle) for at, angle in enumerate(angles)]
        names, positions = zip(*named[:: -1 if keys.fault == "reversed" else 1], strict=True)
        return {keys.topic: JointState(name=names, position=positions)}
    if keys.clip:
        frames = np.memmap(keys.clip, np.uint8, "r").reshape(-1, height, width, 3)
        rgb = frames[number % len(frames)]
    else:
        rgb = picture(0 if keys.fault == "still" else number, width, height)

    def data(content):
        return array.array("B", content.tobytes()[: 99 if is_spoiled else None])

    if keys.kind == "jpeg":
        jpeg = cv2.imencode(".jpg", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 90])[1]
        return {keys.topic: CompressedImage(format="rgb8; jpeg compressed bgr8", data=data(jpeg))}
    size = {"width": width, "height": height}
    made = {keys.topic: Image(**size, step=width * 3, encoding="rgb8", data=data(rgb))}
    if keys.kind == "rgbd":
        folder, depth = keys.topic.rpartition("/")[0], np.full((height, width), number + 1, np.uint16)
        made[f"{folder}/depth"] = Image(**size, step=width * 2, encoding="16UC1", data=data(depth))
        lens = [FOCAL_PX, 0.0, width / 2, 0.0, FOCAL_PX, height / 2, 0.0, 0.0, 1.0]
        made[f"{folder}/camera_info"] = CameraInfo(**size, distortion_model="plumb_bob", d=[0.0] * 5, k=lens)
    return made


def main():
    loopback.require()
    import rclpy
    from rclpy.qos import QoSProfile, ReliabilityPolicy

    keys = SimpleNamespace(**USUAL | json.loads(sys.argv[1]))
    rclpy.init(args=[])
    node, publishers, made = rclpy.create_node(f"lab_{keys.kind}"), {}, {}
    reliability = ReliabilityPolicy.RELIABLE if keys.reliable else ReliabilityPolicy.BEST_EFFORT
    start_s, wall_ns = time.monotonic(), time.time_ns() - time.monotonic_ns()
    for number in range(2**31):
        measured_s = start_s + number / keys.rate_hz
        if keys.fault != "stuck":
            made, keys.spoil = messages(keys, number, measured_s), keys.spoil - 1
            stamp_s = measured_s + (measured_s - start_s) * keys.drift + keys.offset_s
            for message in made.values():
                stamp = message.header.stamp
                stamp.sec, stamp.nanosec = divmod(round(stamp_s * 1e9) + wall_ns, 10**9)
        if select.select([sys.stdin], [], [], 0)[0]:
            if not (line := sys.stdin.buffer.raw.readline()):
                return
            vars(keys).update(json.loads(line))
        time.sleep(max(measured_s + keys.delay_s - time.monotonic(), 0))
        for topic, message in made.items():
            if topic not in publishers:
                qos = QoSProfile(depth=100, reliability=reliability)
                publishers[topic] = node.create_publisher(type(message), topic, qos)
            if keys.fault != "silent":
                publishers[topic].publish(message)


if __name__ == "__main__":
    main()
