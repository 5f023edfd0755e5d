"""The part of the `ros` benchmark that runs in ROS's environment. Its last line of output has the figures."""

import json
import sys
import time
from pathlib import Path

import numpy as np

from recorder.media.codecs import encode_frame
from tests.rig import PATIENT, PATIENT_DATASET, Daemon
from tools.interop import loopback
from tools.interop.ros_lab import Device

from .rigs import cpu_s

SECONDS = 10
RIG = f'[dataset]\n{PATIENT_DATASET}\n[devices.camera]\ndriver = "ros2-camera"\ntopic = "/image"\n{PATIENT}\n'


def costs_ms(folder, clip, kind):
    """This process is the bare subscriber. It hears the same messages as the driver, at the same time."""
    import rclpy
    from sensor_msgs.msg import CompressedImage, Image

    heard, node = [], rclpy.create_node(f"bare_{kind}")
    executor = rclpy.executors.SingleThreadedExecutor()
    executor.add_node(node)
    with (
        Device(kind=kind, topic="/image", size=[640, 480], clip=clip, delay_s=0.02),
        Daemon(folder / kind, RIG) as daemon,
    ):
        daemon.when_ready("start")
        pid = daemon.device("camera")["pid"]
        node.create_subscription(Image if kind == "raw" else CompressedImage, "/image", heard.append, 16)

        def hear(frames):
            for _ in range(frames):
                while not heard:
                    executor.spin_once()
                heard.pop()
            return np.array([cpu_s(pid), time.process_time()])

        before_s = hear(15)
        driver_ms, subscriber_ms = (hear(30 * SECONDS) - before_s) / (30 * SECONDS) * 1e3
        verdict = daemon.call("stop")
        assert verdict["status"] == "complete", verdict
        assert not daemon.buffer().episodes[-1].counts.get("dropped_frames"), verdict
    node.destroy_node()
    return {"driver": driver_ms, "subscriber": subscriber_ms}


def main():
    loopback.enter_for_ros()
    import rclpy

    rclpy.init(args=[])
    folder, clip = Path(sys.argv[1]), sys.argv[2]
    frames = np.array(np.memmap(clip, np.uint8, "r").reshape(-1, 480, 640, 3)[:100])
    encode_frame(frames[0], "jpeg")
    start_s = time.process_time()
    for frame in frames:
        encode_frame(frame, "jpeg")
    encode_ms = (time.process_time() - start_s) / len(frames) * 1e3
    costs = {"raw": costs_ms(folder, clip, "raw") | {"encode": encode_ms}}
    print(json.dumps(costs | {"jpeg": costs_ms(folder, clip, "jpeg") | {"encode": 0}}))


if __name__ == "__main__":
    main()
