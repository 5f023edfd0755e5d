import msgspec
import pytest

from recorder.device import Context
from recorder_drivers.sim import actuators, arm, camera, clock, faults, gripper, leader, teleop, tracker


class VirtualTime:
    """Passes only when it is slept on or read, so that timing can be asserted exactly on a busy machine."""

    def __init__(self):
        self.ns = self.started_ns = 10**12

    def monotonic_ns(self):
        self.ns += 1000
        return self.ns

    def monotonic(self):
        return self.ns / 1e9

    def thread_time_ns(self):
        return 0

    def sleep(self, seconds):
        self.ns += round(seconds * 1e9)


@pytest.fixture
def now(monkeypatch):
    virtual = VirtualTime()
    for module in (actuators, arm, camera, clock, gripper, leader, faults, teleop, tracker):
        monkeypatch.setattr(module, "time", virtual)
    return virtual


@pytest.fixture
def start(tmp_path, now):
    """Open a simulated device on virtual time, with options as a rig file gives them."""
    opened = []

    def start(driver_type, name="robot", arms=("robot",), index=0, **options):
        context = Context(name, tmp_path, now.started_ns, arms=arms, index=index)
        opened.append(driver_type(msgspec.convert(options, driver_type.options_type), context))
        opened[-1].open()
        return opened[-1]

    yield start
    for driver in opened:
        driver.close()
