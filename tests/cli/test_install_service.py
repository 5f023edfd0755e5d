import fnmatch
import grp
import os
import pwd
import re
import shutil
import subprocess
import sys

import pytest
import typer
from typer.testing import CliRunner

from recorder.cli.run import bundled
from recorder.cli.service import install_service
from recorder.setup.unit_needs import ServiceError
from tests.rig import recorder

needs_systemd = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
UNIT = "etc/systemd/system/robot-recorder.service"
NOBODY = pwd.getpwnam("nobody")


@pytest.fixture
def rig(tmp_path):
    path = tmp_path / 'my "rig" 100%h $HOME \\ é' / "rig.toml"
    path.parent.mkdir()
    path.write_text('[dataset]\npath = "~/data/50% $off"\n[devices.camera_0]\ndriver = "sim-camera"\n')
    return path


@pytest.fixture
def root(tmp_path):
    return tmp_path / "root"


@pytest.fixture
def install(rig, root, monkeypatch):
    app = typer.Typer()
    app.command()(install_service)
    monkeypatch.delenv("SUDO_USER", raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", "/config")

    def run(*arguments, uid=0):
        monkeypatch.setattr(os, "geteuid", lambda: uid)
        arguments = ["--config", str(rig), "--root", str(root), *arguments]
        return CliRunner().invoke(app, arguments, catch_exceptions=False)

    return run


def analyze(*arguments, **env):
    command = ["systemd-analyze", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env={**os.environ, **env}, timeout=60)


@needs_systemd
def test_systemd_accepts_the_unit_and_reads_awkward_paths_back(install, rig, root, tmp_path, monkeypatch):
    python = tmp_path / "my env 5%n $x" / "python"
    python.parent.mkdir()
    python.symlink_to(sys.executable)
    monkeypatch.setattr(sys, "executable", str(python))
    install()
    verified = analyze("verify", "--recursive-errors=no", root / UNIT, SYSTEMD_LOG_LEVEL="debug")
    assert verified.returncode == 0, verified.stderr[-2000:]
    assert "RequiresMountsFor: /var/lib/robot-recorder/data/50% $off " in verified.stdout
    command = re.search("Command Line: (.*)", verified.stdout)[1]
    assert re.sub(r"\\(.)", r"\1", command) == f'"{python}" -m recorder run --config "{rig}"'
    (root / UNIT).write_text((root / UNIT).read_text().replace("KillMode", "KillMood"))
    assert analyze("verify", "--recursive-errors=no", root / UNIT).returncode == 1


@pytest.mark.parametrize(("group", "mode"), [("nobody", "0770"), ("users", "0700")])
def test_a_shared_primary_group_cannot_reach_the_sockets(install, root, monkeypatch, group, mode):
    monkeypatch.setattr(grp, "getgrgid", lambda gid: grp.struct_group((group, "x", gid, [])))
    install("--run-as", "nobody")
    assert f"RuntimeDirectoryMode={mode}\n" in (root / UNIT).read_text()


@needs_systemd
@pytest.mark.parametrize("user", [False, True])
def test_systemd_puts_the_service_ahead_of_the_other_slices(install, root, tmp_path, user):
    flags, unit = (["--user"], "config/systemd/user/robot-recorder.service") if user else ([], UNIT)
    install(*flags, uid=NOBODY.pw_uid * user)
    env = {"SYSTEMD_LOG_LEVEL": "debug", "XDG_RUNTIME_DIR": str(tmp_path)}
    read = analyze("verify", *flags, root / unit, **env).stdout  # a slice is a dependency, so those are read
    settings = set(map(str.strip, read.splitlines()))
    assert {"Slice: -.slice", "CPUWeight: 1000", "IOWeight: 1000"} <= settings
    assert ("IOSchedulingClass: realtime" in settings) != user  # a user's manager would fail to start it


@needs_systemd
def test_the_security_score_is_at_most_four(install, root):
    install()
    scored = analyze("security", "--offline=true", root / UNIT)
    assert float(re.search(r"Overall exposure level.*: (\d+\.\d)", scored.stdout)[1]) <= 4.0


@needs_systemd
def test_a_user_unit_has_only_what_a_user_manager_can_do(install, root, tmp_path):
    result = install("--user", uid=NOBODY.pw_uid)
    unit = root / "config/systemd/user/robot-recorder.service"
    assert not re.search("^(User|Supplementary|Protect|Capability|Device)", unit.read_text(), re.M)
    assert "systemctl --user enable" in result.output and not (root / "etc").exists()
    verified = analyze("verify", "--user", "--recursive-errors=no", unit, XDG_RUNTIME_DIR=str(tmp_path))
    assert verified.returncode == 0, verified.stderr


def test_the_account_is_the_sudo_user_or_else_a_new_one(install, root, monkeypatch):
    assert "sudo systemd-sysusers" in install().output
    assert "\nUser=robot-recorder\n" in (root / UNIT).read_text()
    assert "u robot-recorder " in (root / "etc/sysusers.d/robot-recorder.conf").read_text()
    monkeypatch.setenv("SUDO_USER", "nobody")
    output = install().output
    assert "\nUser=nobody\n" in (root / UNIT).read_text()
    assert f"{NOBODY.pw_dir.rstrip('/')}/data/50% $off" in output and "unable to write" in output


@pytest.mark.parametrize(
    ("arguments", "why"),
    [(["--run-as", "root"], "never"), (["--user"], "never"), (["--run-as", "a typo"], "no account")],
)
def test_root_and_unknown_accounts_are_refused(install, root, arguments, why):
    with pytest.raises(ServiceError, match=why):
        install(*arguments)
    assert not root.exists()


def test_an_archive_that_the_sandbox_would_shut_out_is_refused(install, rig, root):
    rig.write_text(rig.read_text() + '\n[sync]\nto = "/etc/archive"\n')
    with pytest.raises(ServiceError, match=r"Move sync\.to"):
        install()
    assert not root.exists()


@pytest.mark.parametrize(("path", "why"), [("/usr/data", "read-only"), ("/srv/a\\nb", "cannot hold")])
def test_a_dataset_that_the_unit_cannot_serve_is_refused(install, rig, root, path, why):
    rig.write_text(rig.read_text().replace("~/data/50% $off", path))
    with pytest.raises(ServiceError, match=why):
        install()
    assert not root.exists()


def test_a_dry_run_prints_what_would_be_written(install, root):
    output = install("--dry-run").output
    assert not root.exists()
    install()
    assert (root / UNIT).read_text() in output


def test_every_different_file_is_kept(install, root):
    install()
    for edit in ("first", "second"):
        (root / UNIT).write_text(edit)
        install()
    assert "Wrote" not in install().output
    assert [path.read_text() for path in sorted((root / UNIT).parent.glob("*~"))] == ["first", "second"]


def test_a_wrong_rig_is_named_and_nothing_is_written(rig, root):
    rig.write_text(rig.read_text() + "widht = 3\n")
    result = recorder("install-service", "--config", rig, "--root", root, "--run-as", "nobody")
    assert result.returncode == 1 and "widht" in result.stderr and "Traceback" not in result.stderr
    assert not root.exists()


def test_the_udev_rules_open_our_devices_and_no_others():
    lines = [line for line in bundled("70-robot-recorder.rules").read_text().splitlines() if line[:1] == "S"]
    rules = [re.findall(r'=="(.*?)"', line) for line in lines]

    def opened(device):
        return any(
            all(
                any(fnmatch.fnmatch(value, choice) for choice in pattern.split("|"))
                for value, pattern in zip(device.split(), rule, strict=False)
            )
            for rule in rules
        )

    assert all(map(opened, ["usb 8086 0b07", "usb 8086 0b5b", "hidraw 256f c635", "hidraw 046d c626"]))
    assert all(map(opened, ["tty 0403 6014", "tty 2f5d 2202", "tty 1a86 55d3"]))
    assert not any(map(opened, ["usb 8086 0189", "hidraw 046d c52b", "input 256f c635", "tty 0403 6001"]))
    assert all('MODE="0660"' in line or 'ATTR{latency_timer}="1"' in line for line in lines)


@needs_systemd
def test_the_service_does_not_start_without_the_datasets_disk(install, rig, root):
    rig.write_text(re.sub(r"(?m)^path = .*", 'path = "/dev/shm/sets/pick"', rig.read_text()))
    install()
    assert "\nAssertPathIsMountPoint=/dev/shm\n" in (root / UNIT).read_text()
    assert analyze("verify", "--recursive-errors=no", root / UNIT).returncode == 0
