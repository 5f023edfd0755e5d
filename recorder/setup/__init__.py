"""Setting up a rig: finding devices, checking and calibrating them, and running it as a service."""
