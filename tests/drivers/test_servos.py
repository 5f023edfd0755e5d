"""The servo drivers and their makers' SDKs, against emulated buses on pseudo-terminals."""

import math
import time

import msgspec
import numpy as np
import pytest

from recorder.device import DeviceError, SetupError
from recorder.device.contract import ArmContract, LeaderContract
from recorder_drivers.servos import port
from recorder_drivers.servos.bus import FeetechBus
from recorder_drivers.servos.gello import Gello
from recorder_drivers.servos.so101_follower import SO101Follower
from recorder_drivers.servos.so101_leader import SO101Leader
from tests.drivers.support import make, needs, until
from tools.emulators.bench import Bench
from tools.emulators.servo_bus import TICKS_A_RAD
from tools.emulators.servo_wire import DynamixelWire

pytestmark = [needs("dynamixel_sdk"), needs("scservo_sdk")]
UR, SO101 = (0.3, -1.5, 2.0, -2.1, -1.57, 0.4), (0.2, -0.5, 0.6, 0.9, -0.3)
TICK_RAD = 1 / TICKS_A_RAD


@pytest.fixture
def bench():
    with Bench() as bench:
        yield bench


def driver_for(kind, arm, **options):
    return make(kind, **msgspec.toml.decode(arm.rig_keys(calibrated=kind is Gello)) | options)


@pytest.fixture
def opened(bench):
    def opened(kind, arm, **options):
        driver = driver_for(kind, arm, **options)
        bench.callback(driver.close)
        driver.open()
        return driver

    return opened


@pytest.fixture(params=["gello", "so101-leader"])
def leader(request, bench):
    """Its driver's class, the emulated arm, and the arm's joints."""
    if request.param == "gello":
        return Gello, bench.gello(UR, baud=1_000_000), UR
    return SO101Leader, bench.so101(SO101), SO101


def test_a_late_reply_is_not_taken_for_the_answer_to_another_question(bench, monkeypatch):
    monkeypatch.setattr(port, "_PATIENCE_S", 2.0)  # so that a slow machine's own delays are small beside it
    arm, ids, model = bench.so101(SO101), range(1, 7), (3, 2)
    bus = FeetechBus(msgspec.toml.decode(arm.rig_keys(calibrated=False))["port"], 1_000_000)
    bench.callback(bus.port.close)
    arm.adapter_s = 2.5
    assert bus.read(ids, *bus.position) is None
    arm.adapter_s = 0
    assert [bus.number(reply.data) for reply in bus.insist(ids, *model)] == [777] * 6


def test_the_emulated_adapter_goes_on_when_nobody_reads_its_replies(bench, monkeypatch):
    arm = bench.so101(SO101)
    bus = FeetechBus(arm.port, arm.baud)
    bench.callback(bus.port.close)
    monkeypatch.setattr(bus.port, "clearPort", lambda: None)
    for asked in range(1, 201):  # 300 KB of replies, which is far more than a terminal holds
        bus._ask_all(0, 60, [*range(1, 7)] * 4)
        bus.port.is_using = False
        bus.write(41, {1: bytes([asked])})
        until(lambda asked=asked: len(arm.writes) == asked)
    assert arm.writes[-1].data == bytes([200])


def report(driver):
    return until(lambda: driver.read(0.1))


def state_where(driver, test=lambda state: True):
    return until(lambda: (state := driver.read()) and test(state) and state)


class TestLeaders(LeaderContract):
    @pytest.fixture
    def driver(self, leader):
        return driver_for(*leader[:2])


class TestFollower(ArmContract):
    @pytest.fixture
    def driver(self, bench):
        return driver_for(SO101Follower, bench.so101(SO101))


def test_the_emulator_has_the_checksum_of_robotis_own_example():
    assert DynamixelWire().crc(bytes.fromhex("FFFFFD0001030001")) == bytes.fromhex("194E")


def test_a_leader_gives_its_joints_and_trigger_and_is_never_written_to(leader, opened):
    kind, arm, joint = leader
    driver = opened(kind, arm)
    assert report(driver).joint == pytest.approx(joint, abs=TICK_RAD)
    for squeeze, expected in ((0.37, 0.37), (1.2, 1), (-0.2, 0)):
        arm.place(np.negative(joint), squeeze)
        assert report(driver).gripper == pytest.approx(expected, abs=0.003)
    assert report(driver).joint == pytest.approx(np.negative(joint), abs=TICK_RAD)
    driver.diagnose(), driver.close()
    assert not arm.writes


def test_gellos_joints_are_the_same_after_its_turn_count_is_lost(bench, opened):
    arm = bench.gello(UR, baud=1_000_000)
    driver = opened(Gello, arm)
    wound = np.add(UR, [-0.5, 0, 0, 0, 2 * math.tau, -3 * math.tau])  # below zero, and whole turns either way
    arm.place(wound)
    before = report(driver).joint
    arm.power(True)
    assert before == pytest.approx([-0.2, *UR[1:]], abs=TICK_RAD)
    assert report(driver).joint == pytest.approx(before)


@pytest.mark.parametrize("fault", ["lost", "garbled", "first silent", "middle silent", "last silent"])
def test_a_failed_read_gives_neither_zeros_nor_the_old_angles(leader, opened, fault):
    kind, arm, joint = leader
    driver = opened(kind, arm)
    report(driver)
    arm.place(np.add(joint, 0.1))
    servo = arm.servos[{"first": 0, "middle": 2}.get(fault.split()[0], -1)]
    setattr(*((servo, "silent", True) if "silent" in fault else (arm, fault, 1)))
    failed = driver.detail()["failed_reads"]
    assert driver.read(1) is None and driver.detail()["failed_reads"] == failed + 1
    servo.silent = False
    assert report(driver).joint == pytest.approx(np.add(joint, 0.1), abs=TICK_RAD)


def test_a_servo_that_disowns_its_angle_is_a_failed_read_and_one_that_is_overloaded_a_warning(leader, opened):
    kind, arm, _ = leader
    driver = opened(kind, arm)
    arm.servos[1].error = 0x80 if kind is Gello else 32
    assert report(driver) and "servo 2" in driver.live_findings()[0].text
    arm.servos[1].error = 2
    assert driver.read(1) is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda arm: arm.unplug(), "was unplugged"),
        (lambda arm: arm.power(False), "No servo answers"),
        (lambda arm: setattr(arm.servos[3], "silent", True), "Servo 4 does not answer"),
    ],
)
def test_a_bus_that_stays_silent_says_why(leader, opened, fault, message):
    driver = opened(*leader[:2])
    fault(leader[1])
    with pytest.raises(DeviceError, match=message) as raised:
        until(lambda: driver.read(0.1))
    assert not isinstance(raised.value, SetupError)


def test_a_wrong_baud_rate_port_or_calibration_is_named_with_its_fix(bench, opened, tmp_path):
    arm = bench.gello(UR)
    with pytest.raises(SetupError, match="Set baud = 57600"):
        opened(Gello, arm, baud=1_000_000)
    with pytest.raises(DeviceError, match="There is no port"):
        opened(Gello, arm, port=str(tmp_path / "absent"))
    (tmp_path / "file").touch()
    with pytest.raises(SetupError, match="Correct `port`"):
        opened(Gello, arm, port=str(tmp_path / "file"))
    for kind in (SO101Leader, SO101Follower):
        with pytest.raises(SetupError, match="recorder calibrate"):
            opened(kind, bench.so101(SO101, lerobot_calibrated=False))
    with pytest.raises(msgspec.ValidationError, match="each of 6 joints"):
        driver_for(Gello, arm, signs=[1, 1])
    other = bench.so101(SO101)
    opened(SO101Leader, other)
    with pytest.raises(DeviceError, match="in use"):
        opened(SO101Follower, other)


def test_the_doctor_is_told_of_a_slow_wire_and_a_slow_adapter(bench, opened):
    slow, quick = bench.gello(UR), bench.gello(UR, baud=1_000_000)
    slow.adapter_s = 0.016
    found = [(each.check, each.status) for each in opened(Gello, slow).diagnose()]
    assert found == [("baud", "warn"), ("adapter_latency", "warn")]
    driver = opened(Gello, quick)
    until(lambda: [each.status for each in driver.diagnose()] == ["ok", "ok"])


def test_a_late_reply_does_not_make_a_slow_adapter_look_quick(bench, opened):
    bus = bench.gello(UR, baud=1_000_000)
    driver, stalls_s = opened(Gello, bus), [0.011, 0, 0]
    # One reply just misses its deadline, and so comes right after the next request.
    bus.adapter_s, bus.hand = 0.016, lambda _: time.sleep(stalls_s.pop() if stalls_s else 0)
    assert driver.diagnose()[1].status == "warn"


def hold(driver, joint, until_true):
    def step():
        driver.servo_joint(joint)
        time.sleep(0.005)
        return until_true()

    until(step)


def settled(arm):
    def is_still():
        before = arm.joint()
        time.sleep(0.05)
        return np.abs(np.subtract(arm.joint(), before)).max() < 1e-5

    until(is_still)
    return arm.joint()


def test_the_follower_neither_lurches_nor_drops_however_often_it_is_enabled_and_released(bench, opened):
    arm = bench.so101(SO101)  # its servos' goals are 0, as after a power-on
    driver = opened(SO101Follower, arm)
    assert not arm.writes
    driver.engage()
    assert settled(arm) == pytest.approx(SO101, abs=TICK_RAD)
    arm.servos[1].weight_ticks = 40  # it picks something up
    loaded = settled(arm)
    for _ in range(4):
        driver.release()
        driver.engage()
        sent = len(arm.writes)
        hold(driver, state_where(driver).holding, lambda sent=sent: len(arm.writes) > sent + 20)
    driver.close()
    assert settled(arm) == pytest.approx(loaded, abs=TICK_RAD) and all(servo.stiff for servo in arm.servos)
    assert min(write.address for write in arm.writes) >= arm.servos[0].eeprom_bytes


def test_the_follower_goes_to_its_targets_and_reports_the_pose_of_its_jaw(bench, opened):
    arm = bench.so101(SO101)
    driver = opened(SO101Follower, arm)
    driver.engage()
    driver.gripper().move(0.75)
    hold(driver, [0.0] * 5, lambda: abs(arm.gripper() - 0.75) < 0.002 and max(map(abs, arm.joint())) < 0.001)
    state = state_where(driver, lambda state: max(map(abs, state.joint)) < 0.002)
    assert state.pose[:3] == pytest.approx((0.391, 0, 0.226), abs=0.002)
    state_where(driver, lambda _: driver.gripper().read() == pytest.approx(0.75, abs=0.003))
    assert arm.servos[5].memory[48:50] == (500).to_bytes(2, "little")


def test_a_release_ends_the_push_on_an_obstacle_but_not_the_grip(bench, opened):
    arm = bench.so101(SO101)
    driver = opened(SO101Follower, arm)
    driver.engage()
    elbow, jaw = arm.servos[2], arm.servos[5]
    elbow.blocked = jaw.blocked = True
    driver.gripper().move(1.0)
    hold(
        driver, np.add(SO101, [0, 0, 0.45, 0, 0]), lambda: elbow.goal - elbow.ticks > 290 and jaw.goal < 1400
    )
    driver.release()
    until(lambda: elbow.goal - elbow.ticks < 0.101 * TICKS_A_RAD)
    driver.engage()
    assert jaw.goal < 1400


def push(servo, rad):
    """As a driver leaves a blocked servo when it is killed."""
    servo.blocked = True
    servo.write(42, round(servo.ticks + rad * TICKS_A_RAD).to_bytes(2, "little"))


def test_a_push_that_an_earlier_driver_left_ends_at_open_and_at_close_but_a_grip_does_not(bench, opened):
    arm = bench.so101(SO101)
    shoulder, elbow, wrist, jaw = (arm.servos[at] for at in (1, 2, 3, 5))
    push(elbow, 0.47), push(jaw, -0.5), push(shoulder, 0.06)  # the last only bears its load
    push(arm.servos[0], 0.5), arm.servos[0].write(48, bytes(2))  # and this one does not drive at all
    driver = opened(SO101Follower, arm)
    assert elbow.goal - elbow.ticks == pytest.approx(0.1 * TICKS_A_RAD, abs=1)
    assert "elbow_flex was pushing" in driver.live_findings()[0].text
    push(wrist, -0.4)
    driver.close()
    assert wrist.ticks - wrist.goal == pytest.approx(0.1 * TICKS_A_RAD, abs=1)
    assert [write.servo for write in arm.writes] == [3, 4]


def test_a_release_whose_goals_are_lost_on_the_wire_sends_them_again(bench, opened, monkeypatch):
    arm = bench.so101(SO101)
    driver, elbow = opened(SO101Follower, arm), arm.servos[2]
    driver.engage()
    elbow.blocked = True
    hold(driver, np.add(SO101, [0, 0, 0.45, 0, 0]), lambda: elbow.goal - elbow.ticks > 290)
    write, lost = elbow.write, []

    def lose_one(address, data):
        is_drawn_back = int.from_bytes(data, "little") - elbow.ticks < 100
        lost.append(data) if is_drawn_back and not lost else write(address, data)

    monkeypatch.setattr(elbow, "write", lose_one)
    driver.release()
    assert lost and elbow.goal - elbow.ticks < 0.101 * TICKS_A_RAD


@pytest.mark.parametrize("turns", [-1, 1])
def test_a_servo_that_counts_whole_turns_is_named_and_never_sent_round(bench, opened, turns):
    arm = bench.so101(SO101)
    wrist = arm.servos[4]
    wrist.memory[18] |= 0x10
    driver = opened(SO101Follower, arm)
    assert "register 18" in next(each.text for each in driver.diagnose() if each.check == "turns")
    wrist.encoder += turns * 4096
    with pytest.raises(DeviceError, match=r"Servo 5 counts whole turns.*bit 4 of.*register 18") as raised:
        driver.engage()
    assert "lerobot-calibrate" in raised.value.fix
    wrist.blocked, wrist.memory[40] = True, 1
    driver.close()
    assert not arm.writes
    wrist.memory[40] = 0
    assert report(opened(SO101Leader, arm)).joint == pytest.approx(SO101, abs=TICK_RAD)


def test_a_stiff_leader_is_noticed_and_its_calibration_offers_to_release_it(leader, opened, bench):
    kind, arm, _ = leader
    torque, asked = 64 if kind is Gello else 40, []
    arm.servos[1].blocked, arm.servos[1].memory[torque] = True, 1
    driver = driver_for(kind, arm)
    bench.callback(driver.close)
    if kind is Gello:  # whose torque may be meant, as a spring
        driver.open()
        assert [each.status for each in driver.diagnose() if each.check == "torque"] == ["warn"]
    else:
        with pytest.raises(DeviceError, match=r"stiff.*recorder calibrate leader"):
            driver.open()
    driver.close()

    def ask(text, _):
        asked.append((text, len(arm.writes)))
        if len(asked) == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        driver.calibrate(ask)
    driver.close()
    assert "goes limp" in asked[0][0] and asked[0][1] == 0
    assert "torque" not in [each.check for each in opened(kind, arm).diagnose()]


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["lost", "garbled"])
@pytest.mark.parametrize("joints", [6, 7])
def test_one_bad_reply_at_the_factorys_baud_rate_is_no_silence(bench, opened, fault, joints):
    arm = bench.gello([0.0] * joints)
    driver = opened(Gello, arm, joints=joints)

    def gap_s():
        for _ in range(10):
            report(driver)
        start_s = time.monotonic()
        setattr(arm, fault, 1)
        report(driver)
        return time.monotonic() - start_s

    # The arm brakes at 80 ms. A busy machine only lengthens a gap, so the shortest is the driver's own.
    until(lambda: gap_s() < 0.07, timeout_s=10)


def test_an_overload_or_a_loss_of_power_stops_the_follower_but_a_firm_grip_does_not(bench, opened):
    arm = bench.so101(SO101)
    driver = opened(SO101Follower, arm)
    driver.engage()
    arm.servos[5].error = 32
    assert until(driver.live_findings)[0].check == "gripper" and state_where(driver).stop is None
    arm.servos[1].error = 32
    assert "shoulder_lift is overloaded" in state_where(driver, lambda state: state.stop).stop
    arm.servos[1].error = 0
    arm.power(True)
    state_where(driver, lambda state: "lost its torque" in (state.stop or ""))
    written = len(arm.writes)
    driver.release()
    state_where(driver, lambda state: not state.stop)
    assert len(arm.writes) == written and not any(servo.stiff for servo in arm.servos)


@pytest.mark.parametrize("fault", ["beyond its limits", "across its wrap", "wheel mode"])
def test_a_servo_that_would_lurch_is_not_switched_on(bench, opened, fault):
    arm = bench.so101(SO101, lerobot_calibrated=fault != "across its wrap")
    options = {}
    if fault == "beyond its limits":
        arm.servos[0].limits = (2500, 3000)
    elif fault == "wheel mode":
        arm.servos[0].memory[33] = 1
    else:
        arm.offsets_rad[0] = 4000 / TICKS_A_RAD
        arm.place(SO101)
        options = msgspec.toml.decode(arm.rig_keys())
    driver = opened(SO101Follower, arm, **options)
    with pytest.raises(DeviceError, match="Servo 1"):
        driver.engage()
    assert not arm.writes


def test_the_rigs_calibration_outlasts_a_change_of_the_servos_homing(bench, opened):
    arm = bench.so101(SO101)
    arm.servos[1].homing -= 300
    driver = opened(SO101Leader, arm, **msgspec.toml.decode(arm.rig_keys()))
    assert report(driver).joint == pytest.approx(SO101, abs=TICK_RAD)


@pytest.mark.parametrize("kind", [SO101Leader, SO101Follower])
def test_a_few_lost_readings_neither_stop_a_start_nor_end_a_calibration(bench, kind):
    arm = bench.so101(SO101)
    driver, arm.lost = driver_for(kind, arm), 6 * 5
    bench.callback(driver.close)

    def ask(_, poll):
        arm.lost = 6 * 15
        until(lambda: poll() and not arm.lost)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        driver.calibrate(ask)
