"""Teleop mapping, trajectories and the motion gate. No I/O: time comes in as an argument."""
