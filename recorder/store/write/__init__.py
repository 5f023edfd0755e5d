"""Changing a dataset: the live writer, its recovery and its trash."""
