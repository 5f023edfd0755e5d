"""Record time-aligned robot demonstrations into a zarr ReplayBuffer."""

__version__ = "0.1.0"
