"""The unit admits a rig's own ports, and carries its S3 server. Nothing here opens a port or a socket."""

import errno
import grp
import os
import pwd
import re
import stat
from types import SimpleNamespace

import pytest
import serial
import typer
from typer.testing import CliRunner

from recorder.cli.run import bundled
from recorder.cli.service import install_service
from recorder.device import DeviceError
from recorder.setup import unit_needs
from recorder.setup.unit_needs import ServiceError
from recorder_drivers.servos.port import Port
from tests.cli.test_install_service import UNIT, analyze, needs_systemd

SERVER = "http://127.0.0.1:9000/a%20b"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Gives what was printed, and the unit. The rig's leader is at /dev/leader, and its arm at /dev/arm."""
    app, rig = typer.Typer(), tmp_path / "rig.toml"
    app.command()(install_service)
    ports = iter(("/dev/arm", "/dev/leader"))
    text = re.sub(r"/dev/serial/[^\"]+", lambda _: next(ports), bundled("so101-pair.toml").read_text())
    rig.write_text(f'{text}\n[sync]\nto = "s3://lab/pick"\n')
    for name in [name for name in os.environ if name.startswith(("AWS_", "SUDO_"))]:
        monkeypatch.delenv(name)
    account = pwd.struct_passwd(("ada", "x", 4242, 4242, "", str(tmp_path), "/bin/sh"))
    monkeypatch.setattr(pwd, "getpwnam", lambda _: account)

    def run(*arguments):
        given = ["--config", str(rig), "--root", str(tmp_path), "--run-as", "ada", *arguments]
        return CliRunner().invoke(app, given, catch_exceptions=False).output, (tmp_path / UNIT).read_text()

    return run


@pytest.fixture
def ports(tmp_path, monkeypatch):
    """A port on the board, and an adapter with its maker's own kernel module, as the kernel shows them."""
    numbers, real_stat = {"/dev/arm": (4, 64), "/dev/leader": (170, 1)}, os.stat
    (classes := tmp_path / "devices").write_text(
        "Character devices:\n  4 tty\n  4 ttyS\n170 ttyCH343USB\n\nBlock devices:\n170 disk\n"
    )
    for folder in ("tty", "ch343", "char/4:64", "char/170:1/device/driver"):
        (tmp_path / folder).mkdir(parents=True)
    for link, to in (("4:64/subsystem", "tty"), ("170:1/subsystem", "tty")):
        (tmp_path / "char" / link).symlink_to(tmp_path / to)
    (tmp_path / "char/170:1/device/driver/module").symlink_to(tmp_path / "ch343")

    def shown(path, **options):
        if path not in numbers:
            return real_stat(path, **options)
        return SimpleNamespace(st_mode=stat.S_IFCHR | 0o660, st_rdev=os.makedev(*numbers[path]), st_gid=20)

    monkeypatch.setattr(os, "stat", shown)
    monkeypatch.setattr(grp, "getgrgid", lambda gid: grp.struct_group(("dialout", "x", gid, [])))
    monkeypatch.setattr(unit_needs, "_CLASSES", classes)
    monkeypatch.setattr(unit_needs, "_NODES", tmp_path / "char")


@needs_systemd
def test_systemd_reads_back_the_rigs_ports_and_server(install, ports, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", SERVER)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    said, unit = install()
    assert f"at {SERVER}" in said and ".aws/credentials" in said and "hunter2" not in said + unit
    read = analyze("verify", "--recursive-errors=no", tmp_path / UNIT, SYSTEMD_LOG_LEVEL="debug")
    assert read.returncode == 0, read.stderr[-2000:]
    allowed = set(re.findall(r"DeviceAllow: (\S+) rw", read.stdout))
    assert {"/dev/arm", "/dev/leader", "char-ttyCH343USB"} < allowed
    assert not allowed & {"char-tty", "char-ttyS", "char-disk"}
    assert f"Environment: AWS_ENDPOINT_URL={SERVER}\n" in read.stdout
    assert re.search("^Wants=.* modprobe@ch343.service$", unit, re.M)
    assert "SupplementaryGroups: video plugdev dialout\n" in read.stdout


def test_an_absent_port_is_admitted_by_its_path(install):
    said, unit = install()
    assert '\nDeviceAllow="/dev/arm" rw\n' in unit and "dialout" not in unit and "at Amazon" in said


def test_under_sudo_the_server_is_never_guessed(install, tmp_path, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "ada")
    with pytest.raises(ServiceError, match="--s3-endpoint URL"):
        install()
    assert not (tmp_path / UNIT).exists()
    assert "AWS_" not in install("--s3-endpoint", "amazon")[1]
    assert "AWS_ENDPOINT_URL=http://127.0.0.1:9000" in install("--s3-endpoint", SERVER)[1]
    (tmp_path / ".aws").mkdir()
    for config in (
        f"[default]\nendpoint_url = {SERVER}\n",
        f"[default]\nservices = lab\n[services lab]\ns3 =\n  endpoint_url = {SERVER}\n",
    ):
        (tmp_path / ".aws/config").write_text(config)
        assert f"at {SERVER}" in install()[0]


@pytest.mark.parametrize("address", ["http://me:hunter2@127.0.0.1", "127.0.0.1:9000"])
def test_a_wrong_address_is_refused_and_not_repeated(install, address):
    with pytest.raises(ServiceError, match="hold no keys") as caught:
        install("--s3-endpoint", address)
    assert "hunter2" not in str(caught.value)


def test_the_sandboxs_refusal_is_not_taken_for_a_wrong_port(monkeypatch):
    def refuse(*_, **__):
        raise serial.SerialException(errno.EPERM, "could not open port")

    monkeypatch.setattr(serial, "Serial", refuse)
    with pytest.raises(DeviceError, match=r"sandbox.*install-service"):
        Port("/dev/arm", 1_000_000, "so101")
