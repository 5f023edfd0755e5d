"""Samplers and trainer adapters."""
