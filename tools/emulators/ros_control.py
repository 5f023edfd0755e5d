"""An arm under ros2_control, as real rclpy nodes. Each line of JSON on its input changes its settings.

It answers each line with where the arm is. The controllers treat a command as those of ros2_controllers do.
"""

import json
import math
import select
import sys
import time
from types import SimpleNamespace

from tools.interop import loopback

USUAL = {
    "rate_hz": 500,
    "offset_s": 0,  # of its stamps from the system's clock
    "drift": 0.0,
    "place": {},  # each joint's first position
    "speed": 9.0,  # that no joint exceeds
    "controllers": {},  # by name: `joints`, and `interface_name` unless it takes trajectories
    "fault": None,  # "stuck", "reversed" or "nan"
    "teleop": None,  # the controller that another node commands
    "has_goal": False,  # the trajectory controller's action has one
}
_LAG_S, _SWAY_RAD = 0.02, 0.1


class Controller:
    def __init__(self, name, parameters, executor):
        import rclpy
        from action_msgs.msg import GoalStatusArray
        from rclpy.qos import qos_profile_action_status_default
        from std_msgs.msg import Float64MultiArray
        from trajectory_msgs.msg import JointTrajectory

        self.parameters, self.joints, self.node = (
            parameters,
            parameters.get("joints", []),
            rclpy.create_node(name),
        )
        self.node.declare_parameters("", list(parameters.items()))
        self.heard, self.plan, self.goals = 0, None, None
        if "interface_name" in parameters:
            self.reader = self.node.create_subscription(Float64MultiArray, "~/commands", self.hear, 1)
        else:
            self.reader = self.node.create_subscription(JointTrajectory, "~/joint_trajectory", self.hear, 1)
            topic = "~/follow_joint_trajectory/_action/status"
            self.goals = self.node.create_publisher(GoalStatusArray, topic, qos_profile_action_status_default)
        executor.add_node(self.node)

    def hear(self, message):
        """Numbers go by place, with no limit. A trajectory replaces the last, however far that had come."""
        self.heard += 1
        if not self.goals:
            self.plan = 0, dict(zip(self.joints, message.data, strict=True))
        elif message.points and {*message.joint_names} == {*self.joints} and not message.header.stamp.sec:
            due, positions = message.points[-1].time_from_start, message.points[-1].positions
            due_s = time.monotonic() + due.sec + due.nanosec / 1e9
            self.plan = due_s, dict(zip(message.joint_names, positions, strict=True))

    def update(self):
        with self.reader.handle:
            if taken := self.reader.handle.take_message(self.reader.msg_type, False):
                self.hear(taken[0])
        return self.plan[1] if self.plan and self.plan[0] <= time.monotonic() else {}


class Robot:
    def __init__(self, keys):
        import rclpy
        from rclpy.executors import SingleThreadedExecutor
        from sensor_msgs.msg import JointState

        rclpy.init(args=[])
        self.keys, self.executor, self.controllers = keys, SingleThreadedExecutor(), {}
        self.at, self.target, self.state = dict(keys.place), dict(keys.place), JointState()
        self.states = rclpy.create_node("joint_state_broadcaster").create_publisher(
            JointState, "/joint_states", 400
        )
        self.teleop_node, self.teleop = rclpy.create_node("lab_teleop"), None
        self.start_s, self.wall_ns = time.monotonic(), time.time_ns() - time.monotonic_ns()
        self.configure()

    def configure(self):
        from action_msgs.msg import GoalStatus, GoalStatusArray

        keys = self.keys
        for name, old in list(self.controllers.items()):
            if keys.controllers.get(name) != old.parameters:
                self.executor.remove_node(old.node)
                self.controllers.pop(name).node.destroy_node()
        for name in keys.controllers.keys() - self.controllers.keys():
            self.controllers[name] = Controller(name, keys.controllers[name], self.executor)
        goal = GoalStatus(
            status=GoalStatus.STATUS_EXECUTING if keys.has_goal else GoalStatus.STATUS_SUCCEEDED
        )
        for each in filter(lambda each: each.goals, self.controllers.values()):
            each.goals.publish(GoalStatusArray(status_list=[goal]))
        if self.teleop and not keys.teleop:
            self.teleop_node.destroy_publisher(self.teleop)
            self.teleop = None
        elif keys.teleop and not self.teleop:
            reader = self.controllers[keys.teleop].reader
            self.teleop = self.teleop_node.create_publisher(reader.msg_type, reader.topic_name, 10)
            self.teleop_from = time.monotonic(), dict(self.target)

    def sway(self):
        (since_s, start), joints = self.teleop_from, self.controllers[self.keys.teleop].joints
        share = math.sin(time.monotonic() - since_s) * _SWAY_RAD
        numbers = [start[joint] + share * (joint != "grip") for joint in joints]
        self.teleop.publish(self.teleop.msg_type(data=numbers))

    def cycle(self, measured_s):
        """Each effort is the true time of the state, on the monotonic clock."""
        keys, state, speeds = self.keys, self.state, {}
        for joint, at in self.at.items():
            speeds[joint] = min(max((self.target[joint] - at) / _LAG_S, -keys.speed), keys.speed)
            self.at[joint] += speeds[joint] / keys.rate_hz
        if keys.fault != "stuck":
            state.name = names = sorted(self.at, reverse=keys.fault == "reversed")
            state.position = [math.nan if keys.fault == "nan" else self.at[name] for name in names]
            state.velocity, state.effort = [speeds[name] for name in names], [measured_s] * len(names)
            stamp_s = measured_s + (measured_s - self.start_s) * keys.drift + keys.offset_s
            state.header.stamp.sec, state.header.stamp.nanosec = divmod(
                round(stamp_s * 1e9) + self.wall_ns, 10**9
            )
        time.sleep(max(measured_s - time.monotonic(), 0))
        self.states.publish(state)
        for controller in self.controllers.values():
            self.target |= controller.update()

    def report(self):
        topics = [each.reader.topic_name for each in self.controllers.values()]
        return {
            "at": self.at,
            "target": self.target,
            "heard": sum(each.heard for each in self.controllers.values()),
            "publishers": sum(map(self.teleop_node.count_publishers, topics)),
        }


def main():
    loopback.require()
    robot = Robot(keys := SimpleNamespace(**USUAL | json.loads(sys.argv[1])))
    for number in range(2**31):  # a cycle that is missed is not made up for
        robot.cycle(math.ceil(time.monotonic() * keys.rate_hz) / keys.rate_hz)
        if number % round(keys.rate_hz / 50):
            continue
        robot.executor.spin_once(0)
        if robot.teleop:
            robot.sway()
        if select.select([sys.stdin], [], [], 0)[0]:
            if not (line := sys.stdin.buffer.raw.readline()):
                return
            if changes := json.loads(line):
                vars(keys).update(changes)
                robot.configure()
            print(json.dumps(robot.report()), flush=True)


if __name__ == "__main__":
    main()
