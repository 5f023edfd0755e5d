"""The Python client of a running daemon. See docs/policies.md."""

from recorder.bus.control import ControlError
from recorder.client.client import ActionRefused, Client
from recorder.client.observations import Observation

__all__ = ["ActionRefused", "Client", "ControlError", "Observation"]
