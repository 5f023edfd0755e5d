"""An order does no more than it says: to one arm, with a stop pedal down, or to a gripper that must move."""

import fcntl
import os
import signal

import pytest

from recorder.bus.control import ControlError
from recorder.daemon.control.requests import REQUESTS, parse_request
from recorder.device import Context
from recorder_drivers.evdev import EvdevButtons, EvdevOptions
from tests.daemon.test_no_browser import KEY_A, KEY_B, KEY_C, RIG, Pedal, enabled
from tests.drivers.support import needs
from tests.rig import PATIENT, PATIENT_DATASET, PATIENT_SAFETY, SIM_ARM, Daemon, ur_rig, wait_for
from tests.terminal import Terminal
from tools.emulators.bench import Bench

TWO_ARMS = f"[dataset]\n{PATIENT_DATASET}\n" + "".join(
    f'[devices.{side}]\n{SIM_ARM}\naction = "joint"\n[devices.{side}.safety]\n{PATIENT_SAFETY}\n'
    f'[devices.{side}_leader]\ndriver = "sim-leader"\narm = "{side}"\nsim = {{ script = false }}\n{PATIENT}\n'
    for side in ("left", "right")
)


@pytest.mark.parametrize("command", REQUESTS)
def test_a_key_of_another_request_is_refused(command):
    keys = {key for kind in REQUESTS.values() for key in kind.__struct_fields__}
    for key in keys - set(REQUESTS[command].__struct_fields__):
        with pytest.raises(ValueError, match=f"unknown field `{key}`"):
            parse_request(f'{{"command": "{command}", "{key}": null}}'.encode())


def test_an_order_to_one_arm_leaves_the_other_alone_but_a_mistaken_stop_stops_both(tmp_path):
    def both(read):
        return [read(daemon.device(side)) for side in ("left", "right")]

    def gates():
        return both(lambda arm: arm["gate"])

    with Daemon(tmp_path, TWO_ARMS) as daemon:
        assert daemon.cli("enable", "--arm", "left").stdout.startswith("left: enabled")
        assert gates() == ["enabled", "disabled"]
        assert daemon.cli("home", "--arm", "left").stdout == "left: at home\n"
        assert daemon.cli("clutch", "--arm", "left").returncode == 0
        with pytest.raises(ControlError, match="right: it is disabled"):
            daemon.call("clutch", arm="right")
        assert both(lambda arm: arm["leader"]["hold"] == "released") == [False, True]
        with pytest.raises(ControlError, match=r"no arm or actuator `rihgt`.*right"):
            daemon.call("enable", arm="rihgt")
        daemon.when_ready("enable", arm="right")
        assert daemon.cli("disable", "--arm", "left").stdout == "left: stopped\n"
        assert gates() == ["disabled", "enabled"]
        for mistake in ({"arm": "lfet"}, {"device": "left"}):
            daemon.when_ready("enable")
            with pytest.raises(ControlError, match="Every arm was told to stop"):
                daemon.call("disable", **mistake)
            wait_for(lambda: gates() == ["disabled"] * 2, gates)


def test_a_pedal_that_is_down_when_it_is_opened_is_reported(tmp_path, monkeypatch):
    def kernel(_descriptor, request, argument):
        if request == 0x80604518:  # EVIOCGKEY(96), of linux/input.h
            return (1 << KEY_A | 1 << 257).to_bytes(len(argument), "little")

    pedal = Pedal(tmp_path)
    monkeypatch.setattr(fcntl, "ioctl", kernel)
    driver = EvdevButtons(EvdevOptions(path=str(pedal.path)), Context("pedal", tmp_path))
    driver.open()
    assert driver.read(0).buttons == {"key_a", "btn_1"} and driver.read(0) is None
    pedal.send(KEY_A, 0)
    assert driver.read(1).buttons == {"btn_1"}
    driver.close(), os.close(pedal.descriptor)


def test_a_stop_pedal_that_is_found_down_stops_the_arm_and_no_other_pedal_acts(tmp_path):
    def refused():
        with pytest.raises(ControlError, match="stop button of pedal is held"):
            daemon.call("enable")

    def restart(*down):
        """A FIFO keeps what is written for the next reader, whose first report it then is."""
        pid = daemon.device("pedal")["pid"]
        os.kill(pid, signal.SIGSTOP)
        for code in down:
            pedal.send(code, 1)
        os.kill(pid, signal.SIGKILL)
        daemon.wait_status(lambda status: status["ready"] and status["devices"]["pedal"]["pid"] != pid)

    pedal = Pedal(tmp_path)
    pedal.send(KEY_A, 1)
    buttons = 'buttons = { key_a = "disable", key_b = "enable", key_b_long = "enable" }'
    rig = f'{RIG}[devices.pedal]\ndriver = "evdev"\npath = "{pedal.path}"\n{buttons}\n{PATIENT}'
    with Daemon(tmp_path, rig) as daemon:
        refused()
        pedal.send(KEY_A, 0)
        pedal.send(KEY_C, 1, 0)  # which shows that the daemon has heard of the release
        daemon.wait_status(lambda status: status["devices"]["pedal"]["last_pressed"] == ["key_c"])
        daemon.when_ready("enable")
        restart(KEY_A)
        daemon.wait_status(lambda status: not enabled(status))
        refused()
        restart(KEY_B)
        pedal.send(KEY_B, 0)
        pedal.send(KEY_C, 1)
        daemon.wait_status(lambda status: status["devices"]["pedal"]["last_pressed"] == ["key_c"])
        assert not enabled(daemon.status())
        daemon.when_ready("enable")
    os.close(pedal.descriptor)


@pytest.mark.slow
@needs("rtde_control")
def test_enable_asks_before_a_gripper_moves_to_activate(tmp_path):
    with Bench() as bench:
        robot = bench.ur(gripper_active=False)
        rig = ur_rig(robot.host, 'gripper = "robotiq"\nrate_hz = 125').partition("[devices.teleop]")[0]
        with Daemon(tmp_path, rig, env=bench.env()) as daemon:
            with pytest.raises(ControlError, match=r"must open and close.*--yes.*move_gripper"):
                daemon.call("enable", move_gripper=False)
            assert "add --yes" in daemon.cli("enable", input="y\n").stderr
            with Terminal(daemon, "enable") as terminal:
                terminal.answer("Go on?", "")
                assert terminal.exit_code() == 1
            assert not robot.events("gripper") and not robot.events("script")
            with Terminal(daemon, "enable") as terminal:
                terminal.answer("Go on?", "y")
                assert terminal.exit_code() == 0, terminal.shown
            assert robot.events("gripper") and enabled(daemon.status())
            daemon.call("disable")
            daemon.when_ready("enable", move_gripper=False)
