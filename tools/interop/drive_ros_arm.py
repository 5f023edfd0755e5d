"""Record and drive a `ros2-arm`. As in a lab, only the drivers and the nodes run in ROS's environment.

python tools/interop/drive_ros_arm.py WORKDIR [CHECK...] ROS_PYTHON
"""

import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))


def main():
    from tools.interop import loopback, ros_arm_faults, ros_arm_rig

    loopback.enter_for_ros()
    checks = {
        "position": ros_arm_faults.position_controller,
        "trajectory": ros_arm_faults.trajectory_controller,
        "listening": ros_arm_faults.listening,
        "doctor": ros_arm_faults.doctor,
        "rig": ros_arm_rig.check,
    }
    for name in sys.argv[2:-1] or checks:
        checks[name](Path(tempfile.mkdtemp(prefix=f"ros-{name}-", dir=sys.argv[1])))


if __name__ == "__main__":
    main()
