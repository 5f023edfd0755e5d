"""What a rig publishes and what it stores. Each stream and each array is declared here, once."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec
import numpy as np

from recorder.device.process import input_loop
from recorder.rig.file import Device, Rig
from recorder.rig.text import RigError, nearest
from recorder.schema.action_space import ActionSpace
from recorder.schema.actions import GRIPPER_UNITS, POSE_COLUMNS, POSE_UNITS, joint_columns
from recorder.schema.arrays import ACTION, REWARD, STAGE, TIME, Declaration, Interpolation, Role
from recorder.schema.cameras import CAMERA_NUMBER, numbered
from recorder.schema.episodes.handheld import START_FRAME
from recorder.schema.parts import AnyPart
from recorder.schema.streams import Stream
from recorder.store.format.header import ArraySpec
from recorder.store.format.layout import Layout

MAX_SAMPLE_BYTES, MAX_SENSOR_BYTES_S = 1 << 20, 16_000_000
_DEPTH_UNITS = "the episode's depth_scale_m; 0 is no reading"
# By name: the role, the columns, their units, and the frame with {} for the arm's name. With no columns,
# there is one for each joint, with {} for that joint's unit.
_ARM_STATE: dict[str, tuple[Role, tuple[str, ...], tuple[str, ...], str]] = {
    "eef_pose": ("pose", POSE_COLUMNS, POSE_UNITS, "{} base"),
    "eef_pose_vel": ("numbers", POSE_COLUMNS, ("m/s",) * 3 + ("rad/s",) * 3, "{} base"),
    "joint": ("joints", (), ("{}",), "joint"),
    "joint_vel": ("numbers", (), ("{}/s",), "joint"),
    "wrench": ("wrench", ("fx", "fy", "fz", "tx", "ty", "tz"), ("N",) * 3 + ("N m",) * 3, "{} base"),
    "gripper": ("gripper", ("gripper",), (GRIPPER_UNITS,), ""),
}
_OF_THE_EPISODE = (
    Declaration(TIME, (), "float64", "clock", units="s", frame="Unix time"),
    Declaration(STAGE, (), "int64", "stage", units="marks so far in the episode"),
    Declaration(REWARD, (1,), "float64", "reward", columns=("reward",), units="the client's own"),
)


def streams(rig: Rig) -> list[Stream]:
    return [stream for device in rig.devices.values() for stream in _streams(rig, device)]


def _streams(rig: Rig, device: Device) -> Iterator[Stream]:
    name, settings, options = device.name, device.settings, device.options
    described, extras = device.description, device.description.extras
    if fault := _fault_of_extras(device):
        raise RigError(f"{rig.file}: devices.{name}: its driver's extras cannot be used: {fault}")

    def stream(name: str, kind: Any, rate_hz: float, **more: Any) -> Stream:
        more |= {"max_age_s": max(settings.max_age_s, 1.5 / rate_hz), "optional": settings.optional}
        return Stream(name=name, kind=kind, rate_hz=rate_hz, **more)

    main = partial(stream, name, latency_s=settings.latency_s)
    if device.kind == "camera":
        size = device.stored_size[::-1]
        picture = partial(Declaration, device=name, frame=name, interpolation="frame")
        image = picture(name, (*size, 3), "uint8", "image", columns=("r", "g", "b"), units="0 to 255")
        depth = picture(f"{name}_depth", size, "uint16", "depth", units=_DEPTH_UNITS)
        yield main("camera", options.fps, values=extras, image=image, depth=depth if options.depth else None)
    elif device.kind == "sensor":
        yield main("state", options.rate_hz, values=extras)
    elif device.is_handheld:
        space, usual_hz = device.action_space, 1 / input_loop.PERIOD_S
        values = {part.name: _arm_array(name, part.name, ()) for part in space.parts}
        values["eef_pose"] = msgspec.structs.replace(values["eef_pose"], frame=START_FRAME)
        yield main("handheld", usual_hz, values=values, action=space)
        yield stream(f"{name}/{input_loop.BESIDE_STATES}", "input", usual_hz)
    elif device.mapping is not None:
        yield stream(name, "input", 1 / input_loop.PERIOD_S)
    else:
        state = {key: _arm_array(name, key, described.joint_units) for key in described.state_sizes}
        state |= {part.name: part_array(part) for part in described.parts.parts}
        yield main("state", options.rate_hz, values=state | extras)
        yield stream(f"{name}/command", "command", options.rate_hz, action=device.action_space)
        if rate_hz := described.gripper_rate_hz:
            values = {"gripper": _arm_array(name, "gripper", ())}
            yield stream(f"{name}/gripper", "state", rate_hz, values=values)


def _arm_array(arm: str, name: str, joint_units: tuple[str, ...]) -> Declaration:
    role, columns, units, frame = _ARM_STATE[name]
    if not columns:
        columns, units = joint_columns(len(joint_units)), tuple(map(units[0].format, joint_units))
    key, frame, shape = f"{arm}_{name}", frame.format(arm), (len(columns),)
    how: Interpolation = "pose" if role == "pose" else "linear"
    return Declaration(key, shape, "float64", role, arm, columns, units, frame, how)


def part_array(part: AnyPart) -> Declaration:
    """What measures a part of an actuator."""
    frame = part.device if part.is_rate else part.frame
    how: Interpolation = "pose" if part.role == "pose" else "linear"
    return Declaration(
        part.key, (part.width,), "float64", part.role, part.device, part.columns, part.units, frame, how
    )


def _fault_of_extras(device: Device) -> str | None:
    extras = device.description.extras
    if device.kind == "arm" and (taken := extras.keys() & _ARM_STATE.keys() - {"gripper"}):
        return f"two arrays are called `{min(taken)}`."
    if device.kind == "sensor":
        size = sum(each.n_bytes for each in extras.values())
        if not 0 < size <= min(MAX_SAMPLE_BYTES, MAX_SENSOR_BYTES_S / device.options.rate_hz):
            limits = f"1 to {MAX_SAMPLE_BYTES:,} a sample and {MAX_SENSOR_BYTES_S:,} a second"
            return f"a sample has {size:,} bytes, and the limits are {limits}. Lower rate_hz."
    return None


def _spec(declared: Declaration, rig: Rig) -> ArraySpec:
    spec = ArraySpec(declared.key, declared.shape, declared.dtype, attrs=declared.attrs())
    if declared.role == "image":
        settings = rig.devices[declared.device].settings
        number = numbered([camera.name for camera in rig.of_kind("camera")])[declared.device]
        attrs = spec.attrs | {CAMERA_NUMBER: number}
        return replace(spec, attrs=attrs, codec=settings.codec, jpeg_quality=settings.jpeg_quality)
    return replace(spec, codec="lossless") if declared.role == "depth" else spec


def layout(rig: Rig) -> Layout:
    every = streams(rig)
    arrays = [
        _spec(each, rig) for each in (*_OF_THE_EPISODE, *(a for stream in every for a in stream.arrays))
    ]
    if twice := [key for key, count in Counter([ACTION, *(a.key for a in arrays)]).items() if count > 1]:
        raise RigError(f"{rig.file}: devices: two arrays would be called `{twice[0]}`. Rename a device.")
    columns = {"columns": list(dict.fromkeys(stream.column for stream in every))}
    width = (len(columns["columns"]),)
    arrays.append(ArraySpec("offset_s", width, "float32", attrs=columns | {"units": "s"}, group="quality"))
    arrays.append(ArraySpec("flags", width, "uint8", attrs=columns, group="quality"))
    space = ActionSpace(tuple(part for stream in every if stream.action for part in stream.action.parts))
    if twice := [column for column, count in Counter(space.columns).items() if count > 1]:
        raise RigError(f"{rig.file}: devices: two columns would be called `{twice[0]}`. Rename a device.")
    if space.parts:
        control = {"columns": list(space.devices)}
        action = Declaration(ACTION, (), "float64", "action").with_parts(space)
        if any(device.is_handheld for device in rig.devices.values()):
            action = msgspec.structs.replace(action, frame=START_FRAME)
        arrays += [
            _spec(action, rig),
            ArraySpec("control", (len(space.devices),), "uint8", attrs=control, group="quality"),
        ]
    rows, chunk_steps = [array.key for array in arrays if array.codec == "rows"], rig.dataset.chunk_steps
    for key in chunk_steps:
        if key not in rows:
            raise RigError(
                f"{rig.file}: dataset.chunk_steps.{key}: not a low-dimensional array (images are always one "
                f"frame a chunk). {nearest(key, rows)}"
            )
    result = Layout(rig.dataset.rate_hz, tuple(arrays), chunk_steps=chunk_steps)
    return replace(result, chunk_bytes=rig.dataset.chunk_bytes) if rig.dataset.chunk_bytes else result


def blanks(rig: Rig) -> dict[str, Any]:
    """Zeros for the reward, and for the arrays of any device that may be absent."""
    specs = (_spec(each, rig) for stream in streams(rig) if stream.optional for each in stream.arrays)
    return {REWARD: [0.0], **{spec.key: spec.blank() for spec in specs}}


def description(rig: Rig, stored: Layout) -> dict[str, Any]:
    """What a client needs to make the same steps as the daemon."""
    own = {each.key for each in _OF_THE_EPISODE}
    return {
        "rate_hz": rig.dataset.rate_hz,
        "reference": rig.dataset.reference,
        "streams": streams(rig),
        "arrays": {
            a.key: {"shape": a.shape, "dtype": a.dtype, "codec": a.codec, "attrs": a.attrs}
            for a in stored.arrays
            if a.group == "data" and a.key not in own
        },
        "settings": rig.resolved()["devices"],
        "arms": {arm.name: _described(arm) for arm in rig.movers},
    }


def _described(arm: Device) -> dict[str, Any]:
    """Its limits include the ranges of its own joints, which an environment needs for its bounds."""
    space, limits = arm.action_space, arm.settings.safety
    if arm.kind == "actuator":
        return {"width": space.width, "rate_hz": arm.options.rate_hz, "safety": limits}
    ranges = np.clip(limits.joint_ranges(arm.description.joint_limits_rad), -2 * math.tau, 2 * math.tau)
    lows, highs = map(tuple, ranges.T.tolist())
    limits = msgspec.structs.replace(limits, joint_min_rad=lows, joint_max_rad=highs)
    return {
        "action": arm.settings.action,
        "width": space.width,
        "rate_hz": arm.options.rate_hz,
        "safety": limits,
    }
