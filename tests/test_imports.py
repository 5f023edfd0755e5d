"""Each folder may import only what docs/contributing.md allows it."""

import ast
import re
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BELOW_DEVICES = ["bus", "child", "media", "model", "motion", "pose", "schema"]
STORES = ["archive.read", "foreign", "store"]
READERS = [
    *STORES,
    "align",
    "bus.messages",
    "media",
    "model",
    "pose",
    "schema",
    "vision",
    "work",
    "__version__",
]
ALLOWED = {
    "recorder/pose": [],
    "recorder/schema": ["pose"],
    "recorder/model": ["pose"],
    "recorder/media": ["schema"],
    "recorder/bus": ["schema"],
    "recorder/child": ["schema"],
    "recorder/vision": ["pose", "schema"],
    "recorder/work": ["child", "schema", "__version__"],
    "recorder/store": ["media", "pose", "schema", "work"],
    "recorder/foreign": ["media", "schema", "store", "work", "__version__"],
    "recorder/archive": ["media", "pose", "schema", "store", "work"],
    "recorder/motion": ["model", "pose", "schema"],
    "recorder/align": ["pose", "schema"],
    "recorder/device": BELOW_DEVICES,
    "recorder/rig": [
        "archive.objects",
        "bus.headset",
        "child",
        "device",
        "media",
        "model",
        "motion",
        "pose",
        "schema",
        "store",
    ],
    "recorder/ros": ["bus.clock", "device", "model", "pose"],
    "recorder/foreign/importing/bags": ["align", "bus", "device", "foreign", "model", "pose", "ros", "store"],
    "recorder/daemon": [*BELOW_DEVICES, "align", "device", "rig", "store", "vision", "__version__"],
    "recorder/export": READERS,
    "recorder/curate": [*READERS, "export", "bus.control"],
    "recorder/train": ["archive.read", "export", "media", "pose", "schema", "store"],
    "recorder/client": ["align", "bus", "media", "pose", "schema"],
    "recorder/policy": ["client", "curate.trials", "model", "pose", "store", "vision"],
    "recorder/console": ["archive.read", "bus", "child", "curate", "media", "schema", "store"],
    "recorder/setup": [
        *BELOW_DEVICES,
        "align",
        "client",
        "console.headset",
        "daemon",
        "device",
        "rig",
        "store",
        "vision",
        "work",
        "__version__",
    ],
    "recorder/cli": [""],
    "drivers": ["bus.headset", "device", "model", "pose", "ros", "vision.board"],
}
PUBLIC_IN_PYTHON = {"_asdict", "_exit", "_fields", "_make", "_replace"}
NO_IO = {"os", "socket", "subprocess", "threading", "time", "zmq", "pathlib"}


def imports(folder):
    for file in (ROOT / folder).rglob("*.py"):
        package = file.relative_to(ROOT).parts[:-1]
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from ((file, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = [*package[: len(package) - node.level + 1]] if node.level else []
                yield from ((file, ".".join(filter(None, [*base, node.module, a.name]))) for a in node.names)


def test_every_folder_has_a_rule():
    assert {f"recorder/{init.parent.name}" for init in ROOT.glob("recorder/*/__init__.py")} <= set(ALLOWED)


@pytest.mark.parametrize("folder", ALLOWED)
def test_a_folder_imports_only_what_it_may(folder):
    allowed = (
        folder.replace("/", "."),
        f"recorder_{folder}",
        "recorder.schema",
        "recorder.media",
        "recorder.rig",
        *(f"recorder.{name}" for name in ALLOWED[folder]),
    )
    ours = ("recorder", "recorder_drivers", "drivers", "tools", "tests")
    found = [(f, n) for f, n in imports(folder) if n.split(".")[0] in ours and not n.startswith(allowed)]
    inner = [ROOT / each for each in ALLOWED if each.startswith(f"{folder}/")]  # with a rule of its own
    found = [(file, name) for file, name in found if file.parent not in inner]
    assert [(file, name) for file, name in found if file != ROOT / "recorder/store/opening.py"] == []


@pytest.mark.parametrize(
    "folder", [f"recorder/{name}" for name in ("pose", "motion", "align", "ros", "schema", "vision")]
)
def test_pure_logic_has_no_way_to_do_io(folder):
    assert [(file, name) for file, name in imports(folder) if name.split(".")[0] in NO_IO] == []


def own_names(trees):
    """What these modules define: functions, classes, variables, and attributes that they assign."""
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and is_own(node):
            yield node.attr


def is_own(attribute):
    return ast.unparse(attribute.value) in ("self", "cls", "super()")


def private_names(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and not is_own(node):
            yield node.attr, False
        elif isinstance(node, ast.ImportFrom):
            yield from ((alias.name, True) for alias in node.names)


@pytest.mark.parametrize("folder", [*ALLOWED, "plugins"])
def test_no_package_uses_the_private_members_of_another(folder):
    """A private name is never imported. As a member, it must be one that the same module's folder defines."""
    trees = {file: ast.parse(file.read_text()) for file in (ROOT / folder).rglob("*.py")}
    found = []
    for package in {file.parent for file in trees}:
        inside = {file: tree for file, tree in trees.items() if file.parent == package}
        own = set(own_names(inside.values()))
        found += [
            (file.name, name)
            for file, tree in inside.items()
            for name, is_imported in private_names(tree)
            if re.match("_[^_]", name) and name not in PUBLIC_IN_PYTHON and (is_imported or name not in own)
        ]
    assert found == []


def test_every_package_is_in_the_wheel():
    listed = (ROOT / "pyproject.toml").read_text()
    for init in [*ROOT.glob("recorder/**/__init__.py"), *ROOT.glob("drivers/**/__init__.py")]:
        package = ".".join(init.parent.relative_to(ROOT).parts).replace("drivers", "recorder_drivers")
        assert f'    "{package}",' in listed


def test_every_library_that_is_imported_is_declared():
    """One that only happens to be installed here would be missing from a user's environment."""
    declared = re.findall(r'"([\w.-]+)(?:\[\w+\])?>=', (ROOT / "pyproject.toml").read_text())
    names = {name.split(".")[0] for folder in ("recorder", "drivers") for _, name in imports(folder)}
    undeclared = {
        name
        for name, owners in packages_distributions().items()
        if name in names - {"recorder", "recorder_drivers", "botocore"}  # s3fs pins the last
        and not {owner.lower().replace("_", "-") for owner in owners} & {*declared}
    }
    assert undeclared == set()


def test_no_folder_has_too_many_modules_to_see_whole():
    folders = {file.parent for root in ("recorder", "drivers") for file in (ROOT / root).rglob("*.py")}
    assert [folder for folder in folders if len(list(folder.glob("[!_]*.py"))) > 16] == []


def test_there_is_one_way_to_start_a_child():
    starts = ("subprocess.Popen", "subprocess.run", " multiprocessing", "os.fork", "os.posix_spawn")
    files = [file for file in ROOT.glob("recorder/**/*.py") if any(s in file.read_text() for s in starts)]
    assert files == [ROOT / "recorder/child/__init__.py"]
