"""How a client learns that its actions were not taken."""

import time

import pytest

from recorder.bus.control import call
from recorder.client import ActionRefused, Client, ControlError
from recorder.client.client import send_in_time
from tests.rig import SMALL_RIG, Daemon, wait_for


@pytest.mark.parametrize(("kind", "needs_s", "tries"), [("late", 0.03, 3), ("late", 9, 5), ("far", 9, 1)])
def test_only_a_late_chunk_is_sent_again_and_each_time_further_ahead(kind, needs_s, tries):
    margins_s = []

    def send(margin_s):
        margins_s.append(margin_s)
        if margin_s < needs_s:
            raise ActionRefused("refused", kind)
        return "taken"

    if needs_s < 1:
        assert send_in_time(send, 0.005) == "taken"
    else:
        with pytest.raises(ActionRefused):
            send_in_time(send, 0.005)
    assert margins_s == sorted(set(margins_s))
    assert (margins_s[0], len(margins_s)) == (0.005, tries)


@pytest.mark.slow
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
        daemon.when_ready("enable")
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
