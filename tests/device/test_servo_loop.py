"""Every timeout of the servo loop, at the value that is shipped, on a clock that never sleeps."""

import pytest

from recorder.device import DeviceError
from recorder.motion.sources.keyboard import KEYBOARD
from tests.device.stepped import MS, Stepped

DRIVERS = {"arm": 'driver = "sim-arm"', "hand": 'driver = "sim-hand"', "base": 'driver = "sim-base"'}
PUCK = '[devices.puck]\ndriver = "spacemouse"'
PUSH, REST = {"axes": [1, 0, 0, 0, 0, 0]}, {"axes": [0] * 6}
every_body = pytest.mark.parametrize("body", DRIVERS)


@pytest.fixture
def start(tmp_path, monkeypatch):
    def start(body, more="", **options):
        kinds = ("silence", "protective_stop", "blocked")
        faults = ", ".join(f'{{ kind = "{kind}", while_file = "{tmp_path / kind}" }}' for kind in kinds)
        rig = f"[devices.robot]\n{DRIVERS[body]}\nsim.faults = [{faults}]\n{more}"
        return Stepped(tmp_path, monkeypatch, rig, **options)

    return start


def assert_lasts(rig, since_ns, timeout_s):
    """It has just happened, on the first tick after the timeout."""
    assert 0 < rig.now_ns - since_ns - timeout_s * 1e9 <= rig.period_ns


def assert_latched_for_good(rig, reason):
    assert reason in rig.events["latched"] and rig.releases_ns[-1] == rig.now_ns
    rig.daemon_lives = True
    for kind in ("silence", "protective_stop"):
        (rig.folder / kind).unlink(missing_ok=True)
    rig.run(0.1)
    assert rig.gate.state == "latched" and "reset" in rig.ask("enable")
    assert rig.ask("reset") is None and rig.ask("enable") is None


@every_body
def test_a_stale_state_latches_after_100_ms(start, body):
    rig = start(body)
    rig.fault("silence")
    rig.until(lambda: rig.gate.state != "enabled")
    assert_lasts(rig, rig.gate.measured.capture_ns, 0.1)
    assert_latched_for_good(rig, "state is stale")


@every_body
def test_a_silent_daemon_latches_after_half_a_second(start, body):
    rig = start(body)
    rig.daemon_lives = False
    rig.until(lambda: rig.gate.state != "enabled")
    assert_lasts(rig, rig.gate.daemon_ns, 0.5)
    assert_latched_for_good(rig, "the daemon is silent")


@every_body
def test_a_stop_of_its_own_latches_it(start, body):
    rig = start(body)
    rig.fault("protective_stop")
    rig.until(lambda: rig.gate.state != "enabled", most_s=0.1)
    assert_latched_for_good(rig, "protective stop")


@pytest.mark.parametrize("body", ["arm", "base"])
def test_a_silent_puck_brakes_after_80_ms_and_must_be_let_go(start, body):
    rig = start(body, PUCK)
    rig.tick(lambda: rig.say("puck", REST))
    rig.run(0.3, lambda: rig.say("puck", PUSH))
    heard_ns = rig.now_ns
    assert rig.gate.moving
    rig.until(lambda: not rig.command.asked)
    assert_lasts(rig, heard_ns, 0.08)
    assert rig.until(lambda: not rig.gate.moving, lambda: rig.say("puck", PUSH)) <= 0.31
    assert rig.run(0.1) == rig.run(0.2, lambda: rig.say("puck", PUSH)) and "input_lost" in rig.events
    assert body == "arm" or rig.target == [0, 0, 0]


@pytest.mark.parametrize("body", ["arm", "base"])
def test_a_silent_keyboard_brakes_after_300_ms(start, body):
    rig = start(body)
    rig.say(KEYBOARD, REST)
    rig.run(0.1, lambda: rig.say(KEYBOARD, PUSH))
    heard_ns = rig.now_ns
    rig.until(lambda: not rig.command.asked)
    assert_lasts(rig, heard_ns, 0.3)


@pytest.mark.parametrize(("body", "width"), [("arm", 6), ("hand", 16)])
def test_a_silent_leader_brakes_after_80_ms_and_is_let_go_250_ms_later(start, body, width):
    rig = start(body, '[devices.leader]\ndriver = "sim-leader"')
    joint = list(rig.arm_status().joint)

    def lead():
        joint[0] += 0.1 * rig.period_ns / 1e9
        rig.say("leader", {"joint": joint})

    rig.tick(lead)
    assert len(joint) == width and rig.ask("take_hold", lead) is None
    rig.run(0.5, lead)
    heard_ns = rig.now_ns
    assert rig.arm_status().leader.hold == "tracking" and rig.arm_status().joint[0] > joint[0] - 0.015
    for hold, after_s in (("waiting", 0.08), ("released", 0.33)):
        rig.until(lambda hold=hold: rig.arm_status().leader.hold == hold)
        assert_lasts(rig, heard_ns, after_s)


def test_a_silent_tracker_brakes_after_80_ms_and_is_let_go_250_ms_later(start):
    rig, pose = start("arm", '[devices.tracker]\ndriver = "sim-tracker"'), [0.0] * 6

    def move():
        pose[2] += 0.1 * rig.period_ns / 1e9
        rig.say("tracker", {"clutch": True, "pose": pose})

    rig.run(0.1, lambda: rig.say("tracker", {"clutch": False, "pose": pose}))
    rig.run(0.3, move)
    heard_ns = rig.now_ns
    assert rig.command.source == "teleop" and rig.command.asked
    rig.until(lambda: "tracker_gap" in rig.command.clamps)
    assert_lasts(rig, heard_ns, 0.08)
    rig.until(lambda: "input_lost" in rig.events)
    assert_lasts(rig, heard_ns, 0.33)


@every_body
def test_a_silent_client_loses_its_plan_after_300_ms(start, body):
    rig = start(body)
    end = [rig.target[0] + 0.2, *rig.target[1:]]
    assert rig.client("claim") is None and rig.plan({2.0: end, 9.0: end}) is None
    rig.run(1, rig.alive)
    heard_ns = rig.now_ns
    assert rig.command.source == "policy" and rig.command.asked
    rig.until(lambda: "client_lost" in rig.events)
    assert_lasts(rig, heard_ns, 0.3)
    assert rig.run(0.3) == rig.run(0.5) and rig.target[0] < end[0] - 0.05
    assert body != "base" or rig.target == [0, 0, 0]


def test_a_living_clients_last_velocity_stands_for_300_ms(start):
    rig = start("base")
    assert rig.client("claim") is None
    due_ns = rig.now_ns + 500 * MS
    assert rig.plan({0.5: (0.1, 0, 0.2)}) is None
    assert rig.run(0.7, rig.alive) == pytest.approx([0.1, 0, 0.2])
    rig.until(lambda: not rig.command.asked, rig.alive)
    assert_lasts(rig, due_ns, 0.3)
    assert rig.run(0.25, rig.alive) == [0, 0, 0] and rig.command.source == "policy"


@pytest.mark.parametrize("order", ["disable", "latch"])
def test_a_base_is_sent_zero_before_it_is_released(start, order):
    rig, sent = start("base"), []
    assert rig.client("claim") is None and rig.plan({0.3: (0.1, 0, 0), 5: (0.1, 0, 0)}) is None
    rig.run(0.5, rig.alive)
    rig.driver.servo, rig.driver.release = sent.append, lambda: sent.append("release")
    rig.ask(order)
    assert sent == [{"velocity": (0, 0, 0)}, "release"] and rig.target == [0, 0, 0]


@every_body
def test_an_order_to_move_lives_for_2_s_and_a_stop_for_ever(start, body):
    rig = start(body)
    assert "too late" in rig.ask("hand_back", rig.post_beat, age_ns=2000 * MS - rig.period_ns + 1)
    assert rig.ask("hand_back", rig.post_beat, age_ns=2000 * MS - rig.period_ns) is None
    assert rig.ask("disable", rig.post_beat, age_ns=60_000 * MS) is None and rig.gate.state == "disabled"
    for order in ("enable", "home", "take_hold", "zero"):
        assert "too late" in rig.ask(order, rig.post_beat, age_ns=2000 * MS)


@every_body
def test_enable_waits_1_s_for_the_first_state_after_engaging(start, body):
    rig = start(body, enabled=False)
    rig.driver.engage = lambda: setattr(rig.driver, "read", lambda: None)
    engaged_ns = rig.now_ns + rig.period_ns
    assert "stale" in rig.ask("enable") and rig.gate.state == "disabled"
    assert_lasts(rig, engaged_ns, 1)
    assert rig.releases_ns == [rig.now_ns]


def test_enable_waits_15_s_for_a_gripper_to_activate(start):
    rig = start("arm", "gripper = true\nrate_hz = 50", enabled=False)
    rig.loop.body.gripper.turn, asked_ns = lambda: None, rig.now_ns
    assert "did not activate" in rig.ask("enable") and rig.gate.state == "disabled"
    assert_lasts(rig, asked_ns, 15)


def test_a_failed_gripper_latches_after_30_ms_and_is_tried_again_250_ms_later(start):
    rig, opened_ns = start("arm", "gripper = true"), []
    gripper = rig.driver.gripper()

    def fail():
        del gripper.read
        raise DeviceError("its cable is out")

    gripper.read, gripper.open = fail, lambda: opened_ns.append(rig.now_ns)
    failed_ns = rig.now_ns + rig.period_ns
    rig.until(lambda: rig.gate.state != "enabled")
    assert_lasts(rig, failed_ns, 0.03)
    assert "cable" in rig.events["latched"] and rig.until(lambda: opened_ns) == pytest.approx(0.25)


def test_homing_gives_up_after_60_s(start):
    rig = start(
        "hand", "rate_hz = 20\nsafety.home_joint_rad = [1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]"
    )
    rig.fault("blocked")
    asked_ns = rig.now_ns + rig.period_ns
    assert "60 s" in rig.ask("home") and rig.gate.state == "enabled"
    assert_lasts(rig, asked_ns, 60)
    rig.fault("blocked", on=False)
    assert rig.ask("home") is None and rig.target[0] == pytest.approx(1, abs=1e-3)


def test_zeroing_takes_half_a_second_and_needs_a_sensor(start):
    rig = start("arm")
    assert rig.ask("zero") is None and any(rig.arm_status().wrench_offset)
    asked_ns = rig.now_ns
    rig.ask("zero")
    assert_lasts(rig, asked_ns, 0.5)
    assert "no force sensor" in start("base").ask("zero")


CARRIED = '[devices.robot.carries]\ndriver = "sim-gripper"\n'


@pytest.mark.parametrize("driver", ["spacemouse", "sim-leader", "sim-tracker"])
def test_another_makers_gripper_is_worked_and_stored_as_the_arms_own(start, driver):
    rig, trigger = start("arm", f'{CARRIED}[devices.hand]\ndriver = "{driver}"'), [0.0]
    joint = list(rig.arm_status().joint)

    def work(is_held=True):
        trigger[0] = min(trigger[0] + 0.005 * is_held, 1)
        readings = {
            "spacemouse": REST,
            "sim-leader": {"joint": joint, "gripper": trigger[0]},
            "sim-tracker": {"pose": [0] * 6, "clutch": is_held, "gripper": trigger[0]},
        }
        rig.say("hand", readings[driver], ["gripper"] * (is_held and driver == "spacemouse"))

    rig.run(0.1, lambda: work(False))
    assert rig.ask("take_hold", lambda: work(False)) is None and rig.target[6] == 0
    assert rig.run(1, work)[6] == 1
    assert [m.values for m in rig.sent if m.stream == "robot/gripper"][-1] == {"gripper": [1]}
    assert rig.rig.devices["robot"].action_space.columns[-1] == "robot_gripper"
