"""The history of each episode's label on disk: reading it, adding to it, and upgrading format 1."""
