"""A robot's description: its joints, its kinematics and its collision shapes."""
