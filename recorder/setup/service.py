"""The systemd unit and udev rules for one rig, and the account that its service runs as."""

import grp
import os
import pwd
import shlex
import sys
from pathlib import Path
from string import Template
from typing import NamedTuple

from recorder.setup.unit_needs import DeviceNeeds, ServiceError, device_needs, device_paths, s3_variables

_NAME = "robot-recorder"
_RULES = f"70-{_NAME}.rules"
_DEVICE_GROUPS = ("video", "plugdev")
_MODULES = ("videodev", "hid", "usbserial", "cdc_acm")
_SYSTEM_ONLY = "\n# The rest needs the system's service manager."
_READ_ONLY = ("/usr", "/etc", "/boot", "/efi")  # under ProtectSystem=full


class Account(NamedTuple):
    name: str
    home: Path
    uid: int | None = None  # none until systemd-sysusers has made it
    gids: tuple[int, ...] = ()
    has_own_group: bool = True  # as opposed to a primary group that every user is put in


class RigNeeds(NamedTuple):
    dataset: Path
    archive: Path | None  # if it is a folder
    bucket: str | None
    devices: DeviceNeeds
    variables: dict[str, str]
    interpreters: list[Path]  # those that devices name with `python`
    code: list[Path]  # of our package and the drivers, in those environments


def plan(
    templates: Path, rig: Path, needs: RigNeeds, account: Account, user: bool
) -> tuple[dict[Path, str], list[str]]:
    """The text of each file to write, and the commands that then start the service."""
    dataset, archive = needs.dataset, needs.archive
    if not user and any(dataset.is_relative_to(folder) for folder in _READ_ONLY):
        raise ServiceError(f"{dataset} is read-only for the service. Move dataset.path, as to ~/data.")
    if not user and archive and any(archive.is_relative_to(folder) for folder in _READ_ONLY):
        raise ServiceError(f"{archive} is read-only for the service. Move sync.to, as to /mnt/archive.")
    template, rules = (templates / f"{_NAME}.service.in").read_text(), (templates / _RULES).read_text()
    unit = _unit(template, rig, needs, account, user)
    return (
        _user_plan(unit, rules, account, needs.devices.groups) if user else _system_plan(unit, rules, account)
    )


def account_for(run_as: str | None, user: bool) -> Account:
    name = run_as
    if name is None and (user or os.geteuid() != 0):
        try:
            name = pwd.getpwuid(os.geteuid()).pw_name
        except KeyError:
            raise ServiceError(f"User id {os.geteuid()} has no account. Give --run-as NAME.") from None
    elif name is None:
        name = os.environ.get("SUDO_USER") or "root"
        name = _NAME if name == "root" else name
    try:
        entry = pwd.getpwnam(name)
    except KeyError:
        if name == _NAME:
            return Account(name, Path("/var/lib") / _NAME)
        raise ServiceError(f"There is no account {name!r}. `--run-as {_NAME}` makes a new one.") from None
    if entry.pw_uid == 0:
        fix = "Use --user without sudo." if user else "Give --run-as another account."
        raise ServiceError(f"The service never runs as root. {fix}")
    gids = tuple(os.getgrouplist(name, entry.pw_gid))
    return Account(name, Path(entry.pw_dir), entry.pw_uid, gids, _group_name(entry.pw_gid) == name)


def needs_of(rig: Path, account: Account, s3_endpoint: str | None) -> RigNeeds:
    """The rig is read as the service will read it: `~` is the account's home."""
    from recorder.rig.file import load_rig  # late, since every command imports this module
    from recorder.setup.ros import check_service

    home = os.environ.get("HOME")
    os.environ["HOME"] = str(account.home)
    try:
        loaded = load_rig(rig)
    finally:
        del os.environ["HOME"]
        os.environ.update({} if home is None else {"HOME": home})
    check_service(loaded, account.home)
    to = loaded.sync.to if loaded.sync else ""
    options = [device.description.options for device in loaded.devices.values()]
    return RigNeeds(
        dataset=Path(os.path.realpath(loaded.dataset.path)),
        archive=Path(os.path.realpath(to)) if to and "://" not in to else None,
        bucket=to if "://" in to else None,
        devices=device_needs(device_paths(options)),
        variables=s3_variables(s3_endpoint, account.home, is_needed="://" in to),
        interpreters=[device.python for device in loaded.devices.values() if device.python],
        code=[Path(file) for device in loaded.devices.values() for file in device.description.files],
    )


def _quoted(path: Path | str) -> str:
    if not str(path).isprintable():
        raise ServiceError(f"{str(path)!r} has a character that a unit file cannot hold. Rename it.")
    return '"' + str(path).replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


def _unit(template: str, rig: Path, needs: RigNeeds, account: Account, user: bool) -> str:
    dataset, devices = needs.dataset, needs.devices
    if set(sys.executable) & set("\"'\\"):
        raise ServiceError(f"systemd cannot run {sys.executable}. Install in a path without quotes or \\.")
    return Template(template.partition(_SYSTEM_ONLY)[0] if user else template).substitute(
        python=_quoted(sys.executable),
        rig=_quoted(rig),
        mounts=f"{_quoted(dataset)} {_quoted(os.path.realpath(rig))}",
        mounted=_mount_check(dataset),
        target="default.target" if user else "multi-user.target",
        account=account.name,
        runtime_mode="0770" if account.has_own_group else "0700",  # whoever may enter it can move the arm
        groups=" ".join([*_DEVICE_GROUPS, *devices.groups]),
        variables="".join(f"\nEnvironment={_quoted(f'{k}={v}')}" for k, v in needs.variables.items()),
        devices="".join(f"\nDeviceAllow={_quoted(each)} rw" for each in devices.allowed),
        modules=" ".join(f"modprobe@{each}.service" for each in dict.fromkeys([*_MODULES, *devices.modules])),
    )


def _mount_check(dataset: Path) -> str:
    """`RequiresMountsFor` knows only the mounts in fstab, and a desktop mounts a USB disk by itself."""
    real = Path(os.path.realpath(dataset))
    mount = next(folder for folder in (real, *real.parents) if os.path.ismount(folder))
    return "" if mount == Path("/") else str(mount).replace("%", "%%")


def _gid(group: str) -> int | None:
    try:
        return grp.getgrnam(group).gr_gid
    except KeyError:
        return None


def _group_name(gid: int) -> str | None:
    try:
        return grp.getgrgid(gid).gr_name
    except KeyError:
        return None


def _starting(systemctl: str, journalctl: str) -> list[str]:
    return [
        "sudo udevadm control --reload && sudo udevadm trigger",
        f"{systemctl} daemon-reload",
        f"{systemctl} enable {_NAME}",
        f"{systemctl} restart {_NAME}",
        f"{journalctl} -u {_NAME} -f",
    ]


def _system_plan(unit: str, rules: str, account: Account) -> tuple[dict[Path, str], list[str]]:
    files = {Path(f"/etc/systemd/system/{_NAME}.service"): unit, Path("/etc/udev/rules.d", _RULES): rules}
    commands = _starting("sudo systemctl", "sudo journalctl")
    missing = [f"g {group} -\n" for group in _DEVICE_GROUPS if _gid(group) is None]
    if account.uid is None:
        missing.append(f'u {_NAME} - "Robot demonstration recorder" {account.home}\n')
    if account.name == _NAME:
        commands.insert(0, f'sudo usermod -aG {_NAME} "$USER"  # to control it; then log in again')
    if missing:
        files[Path(f"/etc/sysusers.d/{_NAME}.conf")] = "".join(missing)
        commands.insert(0, "sudo systemd-sysusers")
    return files, commands


def _user_plan(
    unit: str, rules: str, account: Account, port_groups: list[str]
) -> tuple[dict[Path, str], list[str]]:
    base = Path(os.environ.get("XDG_CONFIG_HOME", ""))
    base = base if base.is_absolute() else account.home / ".config"
    name, rules_path = shlex.quote(account.name), base / _NAME / _RULES
    commands = [f"sudo groupadd --system {group}" for group in _DEVICE_GROUPS if _gid(group) is None]
    if groups := [group for group in (*_DEVICE_GROUPS, *port_groups) if _gid(group) not in account.gids]:
        commands.append(f"sudo usermod -aG {','.join(groups)} {name}  # takes effect after a reboot")
    commands += [
        f"sudo loginctl enable-linger {name}  # or it stops when you log out",
        f"sudo cp --backup=numbered {shlex.quote(str(rules_path))} /etc/udev/rules.d/",
        *_starting("systemctl --user", "journalctl --user"),
    ]
    return {base / "systemd" / "user" / f"{_NAME}.service": unit, rules_path: rules}, commands


def _may(account: Account, path: Path, bits: int) -> bool:
    """By mode bits alone, which is why the answer is only ever a warning."""

    def allows(each: Path, wanted: int) -> bool:
        stat = each.stat()
        shift = 6 if stat.st_uid == account.uid else 3 if stat.st_gid in account.gids else 0
        return stat.st_mode >> shift & wanted == wanted

    real = path.resolve()
    return all(allows(folder, os.X_OK) for folder in (*path.parents, *real.parents)) and allows(real, bits)


def access_problems(account: Account, rig: Path, needs: RigNeeds) -> list[str]:
    uses = {
        **dict.fromkeys((Path(sys.executable), *needs.interpreters), ("run", os.R_OK | os.X_OK)),
        **dict.fromkeys((Path(__file__).parents[1], rig, *needs.code), ("read", os.R_OK)),
    }
    problems = [
        f"{account.name} may be unable to {verb} {path}. Move it, or give --run-as its owner."
        for path, (verb, bits) in uses.items()
        if not _may(account, path, bits)
    ]
    for folder in filter(None, (needs.dataset, needs.archive)):
        nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
        made_by_systemd = folder.is_relative_to(Path("/var/lib") / _NAME)
        if not made_by_systemd and not _may(account, nearest, os.W_OK | os.X_OK):
            fix = shlex.join(["sudo", "install", "-d", "-o", account.name, str(folder)])
            problems.append(
                f"{account.name} may be unable to write to {nearest}. Before starting, run: {fix}"
            )
    return problems


def key_problems(account: Account) -> list[str]:
    """Only a warning, since a machine in a cloud can have keys of its own."""
    if any(os.path.exists(account.home / ".aws" / name) for name in ("credentials", "config")):
        return []
    return [f"The service does not see a shell's keys for S3. Put them in {account.home}/.aws/credentials."]
