"""Describes what a program can rely on, as one line of text for each fact.

`surface.txt` is what this printed when it was run against the first release. Later releases may add lines.
To make it for a new release, run `python -m tests.released.surface` in a checkout of that release.
"""

import dataclasses
import importlib
import inspect
import json
import re
import shutil
import sys
import tempfile
import urllib.request
from importlib.metadata import entry_points
from pathlib import Path
from unittest import mock

import msgspec
import typer.main

from tests.console.support import at
from tests.rig import Daemon, recorder

HERE = Path(__file__).parent
# Of a device's status only these keys are documented. The rest are its driver's own.
_DEVICE_KEYS = {"pid", "healthy", "problem", "rate_hz", "age_s", "restarts", "lost_messages"}
_DEVICE_KEYS |= {"gate", "gate_reason", "control", "taken_over"}


def _plain(default):
    is_plain = isinstance(default, str | int | float | tuple | None) and " at 0x" not in repr(default)
    return repr(default) if is_plain else "..."


def _arguments(name, function):
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # a built-in
        return
    for place, each in enumerate(parameters):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            continue
        yield f"argument {name} {each.name} " + (
            "by name" if each.kind is each.KEYWORD_ONLY else f"at {place}"
        )
        if each.default is each.empty:
            yield f"required {name} {each.name}"
        else:
            yield f"default {name} {each.name} = {_plain(each.default)}"


def _members(name, cls):
    fields = [*getattr(cls, "__struct_fields__", ()), *(cls._fields if issubclass(cls, tuple) else ())]
    fields += [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    own = [member for base in cls.__mro__ if base.__module__.startswith("recorder") for member in vars(base)]
    for member in {*fields, *own}:
        if not member.startswith("_"):
            yield f"name {name}.{member}"
            if inspect.isroutine(value := getattr(cls, member, None)):
                yield from _arguments(f"{name}.{member}", value)
    yield from (f"required {name} {method}()" for method in getattr(cls, "__abstractmethods__", ()))


def python(module):
    if module == "recorder.train.tianshou":  # only `make interop` installs Tianshou, and no name needs it
        with mock.patch.dict(sys.modules, {"tianshou": mock.Mock(), "tianshou.data": mock.Mock()}):
            imported = importlib.import_module(module)
    else:
        imported = importlib.import_module(module)
    yield f"module {module}"
    for short in imported.__all__:
        name, value = f"{module}.{short}", getattr(imported, short)
        yield f"name {name}" + (f" = {value}" if isinstance(value, int) else "")
        if callable(value):
            yield from _arguments(name, value)
        if inspect.isclass(value):
            yield from _members(name, value)


def commands(command=None, name="recorder"):
    if command is None:
        command = typer.main.get_command(importlib.import_module("recorder.cli.app").app)
    yield f"command {name}"
    for place, each in enumerate(command.params):
        flags = [flag for flag in each.opts if flag.startswith("-")] or [f"<argument {place}>"]
        yield from (f"flag {name} {flag}" for flag in flags)
        yield from (f"required {name} {flag}" for flag in flags if each.required)
    for word, child in getattr(command, "commands", {}).items():
        yield from commands(child, f"{name} {word}")


def drivers():
    for entry in entry_points(group="recorder.drivers"):
        yield f"driver {entry.name}"
        for field in msgspec.structs.fields(entry.load().options_type):
            yield f"option {entry.name} {field.encode_name}"


def routes():
    record, review = (importlib.import_module(f"recorder.console.{page}") for page in ("record", "review"))
    for route in (*review.routes(Path()), *record.routes(Path(), Path(), page=Path())):
        path = route.path.replace(":path}", "}")  # it matches all that a plain name does
        yield from (f"route {method} {path}" for method in getattr(route, "methods", ["WEBSOCKET"]))


def _keys(name, value):
    if isinstance(value, dict):
        for key, inner in value.items():
            if key in _DEVICE_KEYS or not re.fullmatch(r"status\.devices\.\w+", name):
                yield f"key {name}.{key}"
                yield from _keys(f"{name}.{key}", inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _keys(f"{name}[]", inner)


def json_keys(folder):
    """From a real daemon on the released rig, and from the commands that read what it records."""
    with Daemon(folder, (HERE / "rig.toml").read_text()) as daemon:
        episode_id = daemon.start()
        daemon.wait_steps(5)
        yield from _keys("status", json.loads(daemon.cli("status", "--json").stdout))
        yield from _keys("mark", daemon.call("mark"))
        yield from _keys("stop", daemon.call("stop", outcome="success"))
        yield from _keys("status", status := daemon.status())
        yield from _keys("doctor", json.loads(daemon.cli("doctor", "--json").stdout))
        for name, path in (("review", "episodes"), ("episode", f"episodes/{episode_id}")):
            with urllib.request.urlopen(at(status["console_url"], f"api/review/{path}"), timeout=60) as page:
                yield from _keys(name, json.load(page))
        for request in ("discard", "undo", "set", "disable", "reset", "enable", "hand_back"):
            yield from _keys(request, daemon.insist(request))
    yield from _keys("inspect", json.loads(recorder("inspect", daemon.dataset, "--json").stdout))
    yield from _keys("spec", json.loads(recorder("inspect", daemon.dataset, "--spec", "--json").stdout))
    for name, description in (("lerobot", "meta/info.json"), ("rlds", "dataset_info.json")):
        recorder("export", daemon.dataset, "--format", name, "--out", folder / name, check=True)
        yield from _keys("manifest", json.loads((folder / name / "manifest.json").read_text()))
        yield from _keys(name, json.loads((folder / name / description).read_text()))


def released():
    return (HERE / "surface.txt").read_text().splitlines()


if __name__ == "__main__":
    modules = re.findall(r"^\| `(recorder[.\w]*)` \|", Path("docs/api.md").read_text(), re.M)
    scratch = Path(tempfile.mkdtemp())
    facts = {*commands(), *drivers(), *routes(), *json_keys(scratch)}
    shutil.rmtree(scratch)
    print(*sorted(facts.union(*map(python, modules))), sep="\n")
