"""A Franka FR3 or Panda and its hand, through franky."""
