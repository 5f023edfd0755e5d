"""Devices that ROS 2 drives, through the lab's own rclpy. See docs/ros2.md."""
