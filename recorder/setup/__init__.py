"""Setting up a rig: finding devices, checking them, and calibrating."""
