"""Record time-aligned robot demonstrations into a zarr ReplayBuffer."""

__all__ = ["__version__"]
__version__ = "0.1.0"
