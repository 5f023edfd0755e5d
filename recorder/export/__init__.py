"""Datasets in the forms that trainers take."""
