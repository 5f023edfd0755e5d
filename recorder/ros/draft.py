"""From a list of topics to a rig file to start from. What the messages leave open is left to the user."""

import contextlib
import json
import re
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from recorder.device.jpeg_frame import JpegFrame
from recorder.ros.fields import numeric_paths
from recorder.ros.joints import measured, names_in, unnamed_numbers
from recorder.ros.options import ARM, CAMERA, SENSOR
from recorder.ros.pictures import colour_frame, depth_image, is_compressed, is_depth

_PICTURE_TYPES = ("Image", "CompressedImage")
_TARGET_TYPES = ("JointTrajectory", "JointTrajectoryControllerState")
_SENSOR_TYPES = ("Wrench", "WrenchStamped", "Imu")
_NO_SENSORS = (*_PICTURE_TYPES, "CameraInfo", "Clock", "Log", "PointCloud2")
_TARGETS = re.compile("command|cmd|target|action|desired|goal|leader|master", re.I)
_RATES = re.compile("velocity|effort|torque", re.I)
_GRIPPERS = re.compile("grip|finger|knuckle|jaw", re.I)
_IMU_UNITS = {"angular_velocity": "rad/s", "linear_acceleration": "m/s^2"}  # as each definition states them
_UNITS = {"Imu": _IMU_UNITS} | {name: {"force": "N", "torque": "N m"} for name in _SENSOR_TYPES[:2]}
_MOST_PATHS = 64


@dataclass(frozen=True)
class Topic:
    """A topic and its first messages. Of pictures, one is enough."""

    name: str
    type: str  # as in sensor_msgs/msg/Image
    messages: Sequence[Any] = ()
    times_ns: Sequence[int] = ()

    @property
    def kind(self) -> str:
        return self.type.rpartition("/")[2]


def rate_hz(times_ns: Sequence[int]) -> float | None:
    """Lost messages do not lower it."""
    if not (gaps_ns := [b - a for a, b in pairwise(times_ns) if b > a]):
        return None
    longest_ns = 1.5 * max(statistics.median(gaps_ns), statistics.mean(sorted(gaps_ns)[:-2] or gaps_ns))
    return 1e9 / statistics.mean(gap for gap in gaps_ns if gap < longest_ns)


def draft_rig(topics: Sequence[Topic], *, keeps_pixels: bool = False) -> str:
    """The `[devices]` tables. Empty if no topic holds pictures or numbers.

    An import `keeps_pixels` as they are. For a live camera that would cost far too much processor and disk.
    """
    heard = sorted((topic for topic in topics if topic.messages), key=lambda topic: topic.name)
    tables = [*_cameras(heard, keeps_pixels), *_arms(heard)]
    taken = "\n".join(line for table in tables for line in table)
    tables += _sensors([topic for topic in heard if json.dumps(topic.name) not in taken])
    return "\n".join("\n".join(table) + "\n" for table in tables)


def _lines(**keys: Any) -> list[str]:
    return [f"{key} = {json.dumps(value)}" for key, value in keys.items() if value is not None]


def _whole_rate(times_ns: Sequence[int], most: int) -> int | None:
    return min(max(round(rate), 1), most) if (rate := rate_hz(times_ns)) else None


def _nearest(name: str, topics: Sequence[Topic]) -> Topic | None:
    """The one that shares the most of its name, unless another shares as much."""
    shared = [len({*name.split("/")} & {*topic.name.split("/")}) for topic in topics]
    return topics[shared.index(max(shared))] if shared and shared.count(max(shared)) == 1 else None


def _cameras(topics: Sequence[Topic], keeps_pixels: bool) -> Iterator[list[str]]:
    pictures = [t for t in topics if t.kind in _PICTURE_TYPES and t.type.startswith("sensor_msgs/")]
    names = {topic.name for topic in topics}
    # Where a bag has both, the raw pictures and the compressed ones are the same camera's.
    pictures = [t for t in pictures if not names & {f"{t.name}/compressed", f"{t.name}/compressedDepth"}]
    depths = [topic for topic in pictures if is_depth(topic.messages[0])]
    for number, topic in enumerate(topic for topic in pictures if not is_depth(topic.messages[0])):
        try:
            frame = colour_frame(first := topic.messages[0])
        except ValueError as error:
            yield [f"# {topic.name} cannot be a camera, as {error}."]
            continue
        height, width = frame.rgb.shape[:2]
        own = (topic.name.removesuffix("/compressed") if is_compressed(first) else topic.name).rpartition("/")
        info = f"{own[0]}/camera_info"
        depth = _nearest(topic.name, [each for each in depths if _is_aligned(each, first, (height, width))])
        depths = [each for each in depths if each is not depth]
        is_lossless = keeps_pixels and not isinstance(frame, JpegFrame)
        yield [
            f"[devices.camera_{number}]",
            *_lines(driver=CAMERA, topic=topic.name, width=width, height=height),
            *_lines(fps=_whole_rate(topic.times_ns, 300)),
            *_lines(depth_topic=depth and depth.name, info_topic=info if info in names else None),
            *['codec = "lossless" # "jpeg" or "h264" is far smaller'] * is_lossless,
        ]
    for topic in depths:
        yield [f"# {topic.name} is depth, but has the size and the frame of no camera's pictures."]


def _is_aligned(depth: Topic, colour: Any, size: tuple[int, int]) -> bool:
    with contextlib.suppress(ValueError):
        first = depth.messages[0]
        return bool(first.header.frame_id == colour.header.frame_id) and depth_image(first).shape == size
    return False


def _joints(topic: Topic) -> list[str]:
    return list(dict.fromkeys(name for message in topic.messages for name in names_in(message)))


def _times_ns(topic: Topic, joint: str) -> list[int]:
    return [
        at for at, message in zip(topic.times_ns, topic.messages, strict=True) if joint in names_in(message)
    ]


def _arms(topics: Sequence[Topic]) -> Iterator[list[str]]:
    targets = [t for t in topics if t.kind in _TARGET_TYPES or _TARGETS.search(t.name)]
    targets = [topic for topic in targets if not _RATES.search(topic.name)]
    states = [t for t in topics if t.kind == "JointState" and not _TARGETS.search(t.name) and _joints(t)]
    hands = [topic for topic in states if all(map(_GRIPPERS.search, _joints(topic)))]
    arms = [topic for topic in states if not all(map(_GRIPPERS.search, _joints(topic)))]
    for number, topic in enumerate(arms):
        joints = [name for name in _joints(topic) if not _GRIPPERS.search(name)]
        action = _targets(topic, targets, joints)
        if action and {*joints} <= {*_joints(action)}:  # a controller's order is the arm's own
            joints.sort(key=_joints(action).index)
        first = next(message for message in topic.messages if joints[0] in names_in(message))
        hand = topic if len(joints) < len(_joints(topic)) else _nearest(topic.name, hands)
        yield [
            f"[devices.robot{f'_{number}' * (len(arms) > 1)}]",
            *_lines(driver=ARM, topic=topic.name, rate_hz=_whole_rate(_times_ns(topic, joints[0]), 2000)),
            f"joints = {json.dumps(joints)} # from the base outwards",
            *_lines(velocity=None if _has_velocity(first, joints) else False),
            *(_lines(action_topic=action.name) if action else ["# action_topic = the topic of its targets"]),
            *(_gripper(hand, topic, action, targets, len(joints)) if hand else ()),
        ]


def _has_velocity(message: Any, joints: Sequence[str]) -> bool:
    with contextlib.suppress(ValueError):
        return bool(measured(message, joints, "velocity"))
    return False


def _width(topic: Topic) -> int:
    with contextlib.suppress(ValueError):
        return len(unnamed_numbers(topic.messages[0]) or ())
    return 0


def _targets(state: Topic, targets: Sequence[Topic], joints: Sequence[str]) -> Topic | None:
    """What was sent to a controller comes before what that reports of it."""
    widths = (len(joints), len(joints) + 1)
    fitting = [topic for topic in targets if {*joints} <= {*_joints(topic)} or _width(topic) in widths]
    return _nearest(state.name, [topic for topic in fitting if topic.kind != _TARGET_TYPES[1]] or fitting)


def _gripper(hand: Topic, arm: Topic, action: Topic | None, targets: Sequence[Topic], n: int) -> list[str]:
    joint, *others = filter(_GRIPPERS.search, _joints(hand))
    lines = _lines(gripper_joint=joint, gripper_topic=None if hand is arm else hand.name)
    lines += [f"# These joints are left out: {', '.join(others)}."] * bool(others)
    lines += _lines(gripper_rate_hz=_whole_rate(_times_ns(hand, joint), 2000))
    lines += [f"# gripper_{end} = that joint's position when it is fully {end}" for end in ("open", "closed")]
    if action and joint not in _joints(action) and _width(action) != n + 1:
        own = [t for t in targets if joint in _joints(t) or (_GRIPPERS.search(t.name) and _width(t) == 1)]
        found = _nearest(hand.name, own)
        unknown = "# gripper_action_topic = the topic of its targets, or else that of its state"
        lines += _lines(gripper_action_topic=found.name) if found else [unknown]
    return lines


def _sensors(topics: Sequence[Topic]) -> Iterator[list[str]]:
    """A policy sees every sensor, so only those that surely are one are switched on."""
    names = set[str]()
    for topic in (topic for topic in topics if topic.kind not in _NO_SENSORS):
        arrays: dict[str, list[str]] = {}
        held = dict[str, None]()
        for path, is_whole in (paths := list(numeric_paths(topic.messages[0]))):
            parts = re.findall(r"[a-z]\w*", path)
            array = parts[-2] if parts[-1] in ("x", "y", "z", "w") and len(parts) > 1 else "_".join(parts)
            arrays.setdefault(array, []).append(path)
            held |= {array: None} if is_whole else {}
        if not 0 < len(paths) <= _MOST_PATHS:
            continue
        name = re.sub(r"^[^a-z]+", "", re.sub(r"\W+", "_", topic.name.lower()).strip("_")[-36:]) or "sensor"
        names.add(name := f"{name}_{len(names)}" if name in names or name == "robot" else name)
        lines = [
            f"[devices.{name}]",
            *_lines(driver=SENSOR, topic=topic.name, rate_hz=_whole_rate(topic.times_ns, 2000)),
            *_lines(**{f"fields.{array}": own for array, own in arrays.items()}),
            *_lines(**{f"units.{array}": unit for array, unit in _UNITS.get(topic.kind, {}).items()}),
            *_lines(hold=list(held) or None),
        ]
        yield lines if topic.kind in _SENSOR_TYPES else [f"# {line}" for line in lines]
