"""Simulated devices that share one scene."""
