class DatasetError(Exception):
    """A dataset cannot be read or written as asked. The message is meant for the user."""
