"""What the simulated devices share: the task, the arms' bodies, and how a camera sees them."""
