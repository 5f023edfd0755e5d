from recorder.bus.messages import Input
from recorder.daemon.control.presses import Presses
from recorder.motion.buttons import Buttons

S = 10**9
DOWN, UP = frozenset({"right"}), frozenset()


def test_a_short_press_acts_on_release_and_a_long_one_only_as_itself():
    buttons = Buttons({"right": "record", "right_long": "discard"})
    presses = [(DOWN, 0), (UP, 0.2), (UP, 0.3), (DOWN, 1), (DOWN, 1.9), (UP, 2)]
    assert [buttons.update(held, round(at_s * S)) for held, at_s in presses] == [
        [],
        ["record"],
        [],
        [],
        ["discard"],
        [],
    ]


def test_a_held_bouncing_or_stale_button_is_no_new_press():
    presses, sequence = Presses(), iter(range(1, 99))

    def hear(at_s, *actions, late_s=0):
        at_ns = round(at_s * S)
        times = {"capture_ns": at_ns, "arrival_ns": at_ns, "report_ns": at_ns}
        message = Input(stream="pedal", sequence=next(sequence), actions=actions, **times)
        return [request.command for request in presses.requests(message, at_ns + late_s * S, recording=False)]

    assert hear(10, "enable") + hear(10.1, "enable") + hear(10.2) == []
    assert hear(10.3, "record", "gripper") == ["start"]
    assert hear(10.31) + hear(10.32, "record") + hear(10.9) == []
    assert hear(11, "home", late_s=2) == []
