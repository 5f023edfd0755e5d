"""The docs name exactly what is public, use nothing else, and link to what exists."""

import ast
import importlib
import re
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path
from typing import get_args

import msgspec
import pytest
import typer.main

from recorder.cli.app import app
from recorder.daemon.control.requests import REQUESTS
from recorder.device import settings
from recorder.motion.buttons import ButtonAction
from recorder.motion.sources import input_kinds
from recorder.rig.file import ConsoleSettings, DatasetSettings, SyncSettings
from recorder.rig.headset import HeadsetSettings
from recorder.schema.limits import JointLimits, Limits, VelocityLimits

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
MANUAL = "\n".join(PAGES.values())


def quoted(text):
    return set(re.findall(r"`([^`]+)`", text))


def table(heading):
    """The cells of the rows under a heading of docs/api.md."""
    section = PAGES[ROOT / "docs/api.md"].partition(f"## {heading}\n")[2].partition("\n## ")[0]
    return [line.strip("| ").split(" | ") for line in section.splitlines() if line.startswith("| ")][1:]


PUBLIC = {row[0].strip("`"): quoted(row[1]) for row in table("Python")}
OTHER = {kind: quoted(names) for kind, names in table("Other names")}
DRIVERS = distribution("robot-recorder").entry_points.select(group=settings.ENTRY_POINT_GROUP)


def test_the_page_lists_every_all_and_nothing_else():
    declared = {}
    for file in ROOT.glob("recorder/**/*.py"):  # parsed, as some need a library that may be missing
        module = ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        if found := re.search(r"^__all__ = (\[.*?\])", file.read_text(), re.M | re.S):
            declared[module] = set(ast.literal_eval(found[1]))
    assert declared == PUBLIC


@pytest.mark.parametrize("module", PUBLIC)
def test_public_names_import(module):
    library = module.rpartition(".")[2]
    if library in ("torch", "tianshou", "gymnasium", "dm_env") and not find_spec(library):
        pytest.skip(f"{library} is not installed")
    imported = importlib.import_module(module)
    assert [name for name in PUBLIC[module] if not hasattr(imported, name)] == []


def test_docs_and_examples_import_only_public_names():
    sources = re.findall(r"```python\n(.*?)```", MANUAL, re.S)
    sources += [file.read_text() for file in ROOT.glob("examples/*.py")]
    used = set()
    for node in (node for source in sources for node in ast.walk(ast.parse(source))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            used |= {".".join(filter(None, [getattr(node, "module", ""), a.name])) for a in node.names}
    allowed = {*PUBLIC, *(f"{module}.{name}" for module, names in PUBLIC.items() for name in names)}
    ours = {name for name in used if name.startswith(("recorder", "tools", "tests"))}
    assert ours and ours - allowed == set()


def test_every_command_and_option_is_documented():
    top = typer.main.get_command(app)
    assert set(top.commands) == {name for row in table("Commands") for name in quoted(row[0])}
    commands = [
        *top.commands.values(),
        *(c for name in ("calibrate", "policy") for c in top.commands[name].commands.values()),
    ]
    options = {name for c in commands for param in c.params for name in param.opts if name.startswith("--")}
    assert options - set(re.findall(r"--[a-z0-9-]+", MANUAL)) == set()


def test_requests_and_drivers_are_as_listed():
    for_our_client_and_console = {"describe", "facts", "jog", "reward", "label", "prune", "annotate"}
    for_our_client_and_console |= {"evaluate", "attend", "conclude"}
    assert OTHER["Control requests"] == set(REQUESTS) - for_our_client_and_console
    assert OTHER["Entry-point group"] == {settings.ENTRY_POINT_GROUP}
    assert OTHER["Drivers"] == DRIVERS.names


def test_every_rig_key_is_documented():
    structs = [
        DatasetSettings,
        ConsoleSettings,
        HeadsetSettings,
        SyncSettings,
        Limits,
        JointLimits,
        VelocityLimits,
        *(source.keys_type for source in input_kinds().values()),
        settings.Extrinsics,
    ]
    structs += [settings.CameraSettings, settings.ArmSettings, settings.TrackerSettings]
    structs += [driver.load().options_type for driver in DRIVERS]
    keys = {field.encode_name for struct in structs for field in msgspec.structs.fields(struct)}
    names = ("rig", "safety", "hardware", "ur", "franka", "so101", "camera-drivers", "leaders", "simulation")
    pages = "\n".join(
        PAGES[ROOT / f"docs/{name}.md"]
        for name in (*names, "trackers", "handheld", "ros2", "lerobot-devices")
    )
    assert {*keys, *get_args(ButtonAction)} - set(re.findall(r"[`.](\w+)\]?(?=`)", pages)) == set()


def anchors(text):
    headings = re.findall(r"^#+ (.*)", re.sub(r"```.*?```", "", text, flags=re.S), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken = []
    for page, text in PAGES.items():
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = (page.parent / file).resolve() if file else page
            if not target.exists() or (anchor and anchor not in anchors(target.read_text())):
                broken.append((page.name, file, anchor))
    assert broken == []
