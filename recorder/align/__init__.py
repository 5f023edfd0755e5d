"""Streams in, steps out. No I/O: time comes in as an argument."""
