"""Editing datasets and reporting on them."""
