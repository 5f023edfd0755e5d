"""Send episodes to an archive, and bring them back. The format is in docs/archive-format.md."""
