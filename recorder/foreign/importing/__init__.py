"""Making a dataset of our own from another format's files."""
