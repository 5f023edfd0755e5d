"""The `lerobot` and `lerobot-v2` formats."""
