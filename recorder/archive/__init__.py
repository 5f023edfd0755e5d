"""Reading an archive, and sending and pulling its episodes. The format is in docs/archive-format.md."""
