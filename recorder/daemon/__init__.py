"""The daemon: rig file, supervisor, episode state machine, record gate and control API."""
