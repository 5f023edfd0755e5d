"""Reading an archive in place."""
