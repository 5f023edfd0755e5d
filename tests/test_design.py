"""Rules of docs/architecture.md that can be read off the source."""

import ast
import re
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]
TREES = {
    str(f.relative_to(ROOT / "recorder")): ast.parse(f.read_text()) for f in ROOT.glob("recorder/**/*.py")
}
DRIVERS = {str(f.relative_to(ROOT)): ast.parse(f.read_text()) for f in ROOT.glob("drivers/**/*.py")}
# The declarations, the one adapter, and what speaks in another program's names.
MAY_NAME_ARRAYS = (
    "schema/parts.py",
    "schema/arrays.py",
    "schema/guess.py",
    "rig/arrays.py",
    "export/formats/",
)
# These make the messages that the declarations describe, and `doctor --move` measures those messages.
MAY_NAME_FIELDS = (
    "device/handheld.py",
    "device/process/bodies.py",
    "device/process/values.py",
    "setup/doctor/assumptions.py",
    "foreign/importing/bags/feeds.py",
    "ros/arm.py",
)
ARRAY_NAME = re.compile(r"_?eef_pose?(_vel)?|_(gripper|depth|wrench|joint|pose)|timestamps?|agent_pos")
FIXED_KEYS = {"action", "reward", "stage"}
A_MESSAGE = re.compile(
    r"(error|refusal|problem|reason|fault|warning|message|note|why|trouble|outcome|\.what|\.fix)s?\)?$"
)
TEXT_TESTS = {"startswith", "endswith", "partition", "rpartition", "split", "removeprefix", "removesuffix"}


def nodes(kind, but=(), trees=TREES):
    for name, tree in trees.items():
        if not name.startswith(but):
            yield from ((name, node) for node in ast.walk(tree) if isinstance(node, kind))


def test_only_declarations_and_the_adapter_know_an_array_by_its_name():
    constants = nodes(ast.Constant, MAY_NAME_ARRAYS + MAY_NAME_FIELDS)
    named = [(file, node.value) for file, node in constants if ARRAY_NAME.fullmatch(str(node.value))]
    for file, node in nodes(ast.Subscript, MAY_NAME_ARRAYS):
        if getattr(node.slice, "value", None) in FIXED_KEYS and "buffer" in ast.unparse(node.value):
            named.append((file, ast.unparse(node)))
    assert named == []


def test_only_the_action_space_slices_an_action():
    slices = [
        (file, ast.unparse(node)) for file, node in nodes(ast.Slice, ("schema/actions.py", "model/", "pose/"))
    ]
    assert [each for each in slices if each[1] in ("3:6", ":6", "6:")] == []


def test_no_code_takes_a_message_apart():
    found = [
        (file, ast.unparse(node))
        for file, node in nodes(ast.Attribute, "schema/problems.py", TREES | DRIVERS)
        if node.attr in TEXT_TESTS and A_MESSAGE.search(ast.unparse(node.value))
    ]
    found += [
        (file, ast.unparse(node))
        for file, node in nodes(ast.Compare)
        if isinstance(node.ops[0], ast.In)
        and " " in str(getattr(node.left, "value", ""))
        and isinstance(node.left, ast.Constant)
    ]
    allowed = [  # These reword the errors of msgspec, LeRobot and rclpy.
        ("rig/text.py", "str(error).partition"),
        ("drivers/lerobot/link.py", "str(error).split"),
        ("drivers/ros2/node.py", "why.removeprefix"),
    ]
    assert [each for each in found if each not in allowed] == []
    scripts = "".join(file.read_text() for file in ROOT.glob("recorder/console/static/*.js"))
    assert (
        re.findall(r"(?:text|refusal|problem|reason)\.(?:replace|includes|startsWith|match)\(", scripts) == []
    )


def test_each_class_name_has_one_meaning():
    names = Counter(node.name for _, node in nodes(ast.ClassDef) if not node.name.startswith("_"))
    assert [name for name, count in names.items() if count > 1] == []


def test_each_class_of_some_size_says_its_job():
    large = [(file, node) for file, node in nodes(ast.ClassDef) if node.end_lineno - node.lineno > 30]
    assert [(file, node.name) for file, node in large if not ast.get_docstring(node)] == []


def test_the_daemon_and_the_store_know_nothing_of_the_simulator():
    constants = [(file, str(node.value)) for file, node in nodes(ast.Constant)]
    ours = [each for each in constants if each[0].startswith(("daemon/", "store/"))]
    assert [each for each in ours if re.search(r"^sim\b|scene-|true_time", each[1])] == []
