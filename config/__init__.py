"""Example rigs and system files."""
