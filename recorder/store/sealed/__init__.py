"""Reading an archive of sealed episodes in place. The format is in docs/archive-format.md."""
