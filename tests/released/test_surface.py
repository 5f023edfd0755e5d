"""A program written against the first release keeps working: each fact of `surface.txt` still holds."""

import time

import pytest

from recorder.bus.control import call
from recorder.client import ActionRefused, Client, ControlError
from tests.released import surface
from tests.rig import SMALL_RIG, Daemon, wait_for

RELEASED = surface.released()
MODULES = sorted({line.split()[1] for line in RELEASED if line.startswith("module ")})


def check(now, released):
    """Nothing is gone, and nothing that was released has come to need something new."""
    now, released = set(now), set(released)
    assert released, "surface.txt has no facts of this kind"
    assert sorted(line for line in released - now if not line.startswith("required ")) == []
    known = {line.split(maxsplit=1)[1] for line in released if line.startswith(("name ", "command "))}
    needs = {
        line.removeprefix("required ").rpartition(" ")
        for line in now - released
        if line.startswith("required ")
    }
    assert sorted(need for need in needs if need[0] in known) == []


def starting(*beginnings):
    return [line for line in RELEASED if line.startswith(beginnings)]


@pytest.mark.parametrize("module", MODULES)
def test_names_and_arguments(module):
    if module == "recorder.train.torch":
        pytest.importorskip("torch")
    others = tuple(f"{other}." for other in MODULES if other.startswith(f"{module}."))
    kinds = ("name", "argument", "default", "required")
    released = starting(*(f"{kind} {module}." for kind in kinds))
    check(surface.python(module), [line for line in released if not line.split()[1].startswith(others)])


def test_commands_and_flags():
    check(surface.commands(), starting("command ", "flag ", "required recorder "))


def test_drivers_and_their_options():
    check(surface.drivers(), starting("driver ", "option "))


def test_routes():
    check(surface.routes(), starting("route "))


def test_json_keys(tmp_path):
    check(surface.json_keys(tmp_path), starting("key "))


def test_each_kind_of_refused_action(tmp_path):
    rig = SMALL_RIG.replace("client_timeout_s = 2", "client_timeout_s = 9\nhome_speed_m_s = 0.002")
    with Daemon(tmp_path, rig) as daemon, Client(daemon.runtime) as client:

        def kind(action, ahead_s=5.0):
            try:
                client.schedule(action, time.monotonic() + ahead_s)
            except ActionRefused as refusal:
                assert str(refusal).startswith(f"{refusal.kind}: ")
                return refusal.kind

        daemon.call("jog")  # which retires the scripted operator
        daemon.insist("enable")
        here = client.observe(after_s=time.monotonic())["action"][-1]
        assert kind(here) == "no control"
        client.take_control()
        assert kind(here) is None
        assert kind(here[:5]) == kind(here * float("nan")) == "malformed"
        assert kind(here, -1.0) == "late"
        assert kind([9, *here[1:]]) == "far"

        def pushed_away():
            daemon.call("jog", axes=[0, 0, 1, 0, 0, 0])
            return daemon.device("robot")["pose"][2] > here[2] + 0.03

        wait_for(pushed_away)
        daemon.call("jog")
        assert kind(here) == "taken over"
        with pytest.raises(ControlError, match="not answering"):  # the arm takes 15 s or more to get there
            call("home", daemon.runtime, timeout_s=3)
        wait_for(lambda: daemon.device("robot")["control"] == "home")
        assert kind(here) == "busy"
    assert ActionRefused("late: made by a user's own mock").kind == "late"
