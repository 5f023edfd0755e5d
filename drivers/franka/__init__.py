"""A Franka FR3 and its hand, through franky."""
