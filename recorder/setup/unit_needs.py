"""What one rig needs of the service's unit beyond the template: its own ports, and its S3 server."""

import configparser
import contextlib
import grp
import os
import re
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from recorder.schema.errors import UserError

AMAZON = "amazon"
_ENDPOINTS = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")  # the first that is set counts
_CARRIED = (*_ENDPOINTS, "AWS_PROFILE", "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_CA_BUNDLE")
_SERIAL_GROUPS = ("dialout", "uucp")  # any other, such as input or tty, opens much more than ports
_CONSOLES_MAJOR = 4  # which ttyS shares, so those go by path alone
_CLASSES, _NODES = Path("/proc/devices"), Path("/sys/dev/char")


class ServiceError(UserError):
    """The service cannot be installed. The message names the fix."""


class DeviceNeeds(NamedTuple):
    allowed: list[str]  # values of DeviceAllow
    modules: list[str]
    groups: list[str]


def device_paths(options: Any) -> Iterator[str]:
    """Among a driver's options, whatever it calls them."""
    if isinstance(options, dict):
        options = list(options.values())
    if isinstance(options, list | tuple):
        for each in options:
            yield from device_paths(each)
    elif isinstance(options, str | Path) and str(options).startswith("/dev/"):
        yield os.path.normpath(options)


def device_needs(paths: Iterable[str]) -> DeviceNeeds:
    """systemd looks a path up only at the start, so a port that may be plugged in later needs its class."""
    allowed, modules, groups = set[str](), set[str](), set[str]()
    classes = dict(re.findall(r"(\d+) (\S+)", _CLASSES.read_text().partition("Block devices")[0]))
    for path in paths:
        try:
            node = os.stat(path)
        except OSError:
            allowed.add(path)
            continue
        if not stat.S_ISCHR(node.st_mode):
            continue
        allowed.add(path)
        major, minor = os.major(node.st_rdev), os.minor(node.st_rdev)
        about = _NODES / f"{major}:{minor}"
        if (about / "subsystem").resolve().name != "tty":
            continue
        if major != _CONSOLES_MAJOR and str(major) in classes:
            allowed.add(f"char-{classes[str(major)]}")
        if (module := about / "device/driver/module").exists():
            modules.add(module.resolve().name)
        with contextlib.suppress(KeyError):
            groups |= {grp.getgrgid(node.st_gid).gr_name}.intersection(_SERIAL_GROUPS)
    return DeviceNeeds(sorted(allowed), sorted(modules), sorted(groups))


def s3_variables(endpoint: str | None, home: Path, is_needed: bool) -> dict[str, str]:
    """The shell's settings for S3, which a service would not see. Never keys, as anybody can read a unit."""
    variables = {name: os.environ[name] for name in _CARRIED if os.environ.get(name)}
    if endpoint is not None:
        variables = {name: value for name, value in variables.items() if name not in _ENDPOINTS}
        variables |= {} if endpoint.lower() == AMAZON else {"AWS_ENDPOINT_URL": endpoint}
    if "AWS_CA_BUNDLE" in variables:
        variables["AWS_CA_BUNDLE"] = os.path.abspath(variables["AWS_CA_BUNDLE"])
    if not all(re.fullmatch(r"https?://[^@?\s]+", variables[name]) for name in variables.keys() & _ENDPOINTS):
        raise ServiceError(
            "The S3 server's address must begin with http:// or https://, and hold no keys.",
            fix=f"Correct --s3-endpoint or AWS_ENDPOINT_URL. Keys go in {home}/.aws/credentials.",
        )
    if is_needed and endpoint is None and "SUDO_USER" in os.environ and not s3_server(variables, home):
        raise ServiceError(
            "The rig sends to S3, and sudo hides your shell's AWS_ENDPOINT_URL, so its server is not known.",
            fix=f"Add --s3-endpoint URL, or --s3-endpoint {AMAZON}.",
        )
    return variables


def s3_server(variables: dict[str, str], home: Path) -> str | None:
    """The one that the service will find, in the AWS client's order. With none, it goes to Amazon."""
    config, profile = configparser.RawConfigParser(), variables.get("AWS_PROFILE", "default")
    with contextlib.suppress(configparser.Error, UnicodeError):  # the uploader says what is wrong with it
        config.read(home / ".aws/config")
    section = next((config[name] for name in (f"profile {profile}", profile) if name in config), None)
    services = config.get(f"services {section.get('services')}", "s3", fallback="") if section else ""
    found = (
        *map(variables.get, _ENDPOINTS),
        *re.findall(r"endpoint_url\s*=\s*(\S+)", services),
        section.get("endpoint_url") if section else None,
    )
    return next(filter(None, found), None)
