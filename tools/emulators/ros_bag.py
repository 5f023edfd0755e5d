"""Keeps topics' bytes as `ros2 bag record` would, until its input ends. It then pickles them to its output.

python -m tools.emulators.ros_bag '{"/ft": "geometry_msgs/msg/WrenchStamped"}'
"""

import importlib
import json
import pickle
import select
import sys

from tools.interop import loopback


def main():
    loopback.require()
    import rclpy

    rclpy.init(args=[])
    node, readers, kept = rclpy.create_node("rosbag2_recorder", start_parameter_services=False), {}, []
    for topic, name in json.loads(sys.argv[1]).items():
        package, _, kind = name.split("/")
        kind = getattr(importlib.import_module(f"{package}.msg"), kind)
        readers[topic] = node.create_subscription(kind, topic, lambda _: None, 400)
    while not select.select([sys.stdin], [], [], 0.05)[0]:
        for topic, reader in readers.items():
            with reader.handle:
                while taken := reader.handle.take_message(reader.msg_type, True):
                    kept.append((taken[1]["received_timestamp"], topic, taken[0]))
    pickle.dump(sorted(kept), sys.stdout.buffer)


if __name__ == "__main__":
    main()
