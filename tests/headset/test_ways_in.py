"""The headset's server under a real daemon: who gets in, by USB and by Wi-Fi, and who has control."""

import hashlib
import json
import os
import socket
import ssl
import stat
from datetime import timedelta

import msgspec
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from recorder.bus.headset import Relayed, frame_socket
from recorder.console.headset import certificate
from recorder.console.headset.invitation import LIFE_S, Code, invite
from tests.headset.page import AHEAD, Operator, Started, Visitor, answer, controller, get
from tests.rig import recorder, wait_for

RIG = """
[console]
enabled = false
[headset]
port = 0
{headset}
[devices.hand]
driver = "webxr"
arm = "robot"
[devices.robot]
driver = "sim-arm"
rate_hz = 50
"""
WIFI = 'link = "wifi"\nhost = "127.0.0.1"'
ARM = '[devices.robot]\ndriver = "sim-arm"\nrate_hz = 50'


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Started(tmp_path_factory.mktemp("usb"), RIG.format(headset="")) as daemon:
        yield daemon


def tracking(daemon, state):
    return daemon.wait_status(lambda status: status["devices"]["hand"]["tracking"] == state)


def test_a_code_works_once_and_briefly_and_cannot_be_guessed_at():
    now_s = [0.0]
    code = Code(lambda: now_s[0])
    assert not code.redeem("")
    digits = code.renew()
    assert [code.redeem(each) for each in ("1", digits, digits)] == [False, True, False]
    digits = code.renew()
    assert not any(code.redeem(each) for each in (*"12345", digits))
    digits = code.renew()
    now_s[0] += LIFE_S
    assert not code.redeem(digits)


def test_only_an_invited_browser_gets_in(daemon):
    visitor = Visitor(daemon)
    home, cookie = visitor.url.rpartition("/")[0], visitor.set_cookie.split(";")[0]
    assert get(visitor.url).status == get(f"{home}/static/link.js").status == 401
    assert get(f"{home}/static/link.js", cookie=cookie).status == 200
    assert get(visitor.url, cookie=cookie).getheader("location") == "/"  # as from the browser's history
    assert get(f"{home}/review", cookie=cookie).status == 404
    with pytest.raises(InvalidStatus), visitor.connect(cookie="a=b"):
        pass


def test_one_page_has_control_until_it_leaves_or_falls_silent(daemon):
    visitor = Visitor(daemon)

    def try_as(page):
        with visitor.connect(page) as link:
            return answer(link)

    with visitor.connect("a") as first:
        assert answer(first)["hands"]["right"]["arm"] == "robot"
        operator = Operator(first)
        operator.meanwhile(tracking, daemon, "tracked")
        assert "Another page has control" in operator.meanwhile(try_as, "b")["refusal"]
        with visitor.connect("a") as again:  # its link has dropped, and the server does not know it yet
            assert "hands" in answer(again)
            operator.frame()
            assert "Another page has control" in answer(first)["refusal"]
            daemon.wait_status(lambda _: "hands" in try_as("b"))
    daemon.wait_status(lambda status: "recorder headset" in (status["devices"]["hand"]["problem"] or ""))


def test_a_page_that_leaves_lets_go_at_once(daemon):
    with Visitor(daemon).connect() as link:
        Operator(link).meanwhile(tracking, daemon, "tracked")
    tracking(daemon, "absent")


def test_the_stop_button_of_a_controller_that_drives_nothing_stops_too(daemon):
    def held_on_the_right():
        left = controller(buttons=["a", "b"])
        link.send(json.dumps({"time_ms": 1, "left": left, "right": controller(buttons=["grip"])}))
        right = heard.poll(50) and msgspec.msgpack.decode(heard.recv(), type=Relayed).frame.right
        return right and right.buttons

    with frame_socket(daemon.runtime, sends=False) as heard, Visitor(daemon).connect() as link:
        assert answer(link)["hands"]["right"]["buttons"]["b"] == "disable"
        assert wait_for(held_on_the_right, "a frame") == {"grip", "b"}


def test_a_bad_message_ends_the_connection(daemon):
    visitor, good = Visitor(daemon), {"time_ms": 1, "forward": AHEAD, "right": controller()}
    changes = [
        {"time_ms": None},
        {"time_ms": float("nan")},
        {"forward": (0, -1, 0.01)},
        {"forward": (0, 0, 0)},
        {"right": controller(orientation=(0, 0, 0, 0))},
        {"right": controller((1e9, 0, 0))},
        {"right": controller(trigger=255)},
        {"right": controller(buttons=["clutch"])},
        {"middle": controller()},
    ]
    for message in [b"\0", "[" * 9999, *(json.dumps(good | change) for change in changes)]:
        with visitor.connect() as link:
            answer(link)
            link.send(message)
            assert "bad message" in answer(link)["refusal"]
            with pytest.raises(ConnectionClosed):
                link.recv(60)


def with_adb(folder, script):
    (folder / "adb").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "adb").chmod(0o755)
    return {"PATH": f"{folder}:{os.environ['PATH']}"}


def test_usb_reverses_the_port_and_keeps_the_code_off_the_command_line(daemon, tmp_path):
    env = with_adb(tmp_path, f'echo "$@" >> {tmp_path}/calls; cat >> {tmp_path}/input')
    assert recorder("headset", env=daemon.env | env).returncode == 0
    assert get((tmp_path / "input").read_text().split()[-1]).getheader("set-cookie")
    port = invite(daemon.runtime).port
    assert (tmp_path / "calls").read_text() == f"reverse tcp:{port} tcp:{port}\nshell\n"


def test_usb_says_what_is_missing(daemon, tmp_path):
    assert "apt install adb" in recorder("headset", env=daemon.env | {"PATH": str(tmp_path)}).stderr
    env = with_adb(tmp_path, "echo 'adb: no devices/emulators found' >&2; exit 1")
    done = recorder("headset", env=daemon.env | env)
    assert done.returncode == 1 and "no devices" in done.stderr and "developer mode" in done.stderr


def test_wifi_has_the_rigs_own_certificate_in_the_services_state_folder(tmp_path):
    env = {"STATE_DIRECTORY": str(tmp_path / "state")}
    with Started(tmp_path, RIG.format(headset=WIFI), env=env) as daemon:
        (file,) = (tmp_path / "state").iterdir()
        visitor = Visitor(daemon, cafile=file)  # OpenSSL checks the certificate, and its address
        assert visitor.url.startswith("https://") and "Secure" in visitor.set_cookie
        with visitor.connect() as link:
            Operator(link).meanwhile(tracking, daemon, "tracked")
        served = ssl.get_server_certificate(("127.0.0.1", visitor.invitation.port))
        assert hashlib.sha256(ssl.PEM_cert_to_DER_cert(served)).hexdigest() in daemon.cli("headset").stdout
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


def test_a_certificate_is_kept_only_while_it_is_private_whole_and_lasting(tmp_path, monkeypatch):
    def kept():
        certificate.keep_certificate(file, ["192.168.1.20"])
        return certificate.fingerprint(file)

    file = tmp_path / "headset.pem"
    seen = [kept()]
    assert kept() == seen[0]
    file.chmod(0o644)
    seen.append(kept())
    file.write_text("")
    seen.append(kept())
    monkeypatch.setattr(certificate, "_RENEWAL", timedelta(days=366))
    assert len({*seen, kept()}) == 4
    assert len({certificate.certificate_path(tmp_path / name) for name in ("a.toml", "b.toml")}) == 2


@pytest.mark.slow
def test_doctor_checks_the_link_and_waits_for_no_headset(tmp_path):
    def checks(headset, **env):
        (tmp_path / "rig.toml").write_text(
            f'[dataset]\npath = "data"\n{headset}\n[devices.hand]\ndriver = "webxr"\n{ARM}'
        )
        env |= {"RECORDER_RUNTIME_DIR": str(tmp_path / "run")}
        report = json.loads(
            recorder("doctor", "--json", "--drawing", tmp_path / "rig.png", cwd=tmp_path, env=env).stdout
        )
        return {(each["subject"], each["check"]): each for each in report["checks"]}

    found = checks("[headset]\nport = 0", **with_adb(tmp_path, "exit 1"))
    assert (found["headset", "link"]["status"], found["hand", "rate"]["status"]) == ("ok", "skip")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        found = checks(f"[headset]\n{WIFI}\nport = {taken.getsockname()[1]}")
    assert found["headset", "link"]["status"] == "fail" and "in use" in found["headset", "link"]["text"]
