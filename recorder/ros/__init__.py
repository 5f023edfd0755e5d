"""What ROS topics mean to a rig. No I/O and no ROS: a message is anything that has its attributes."""
