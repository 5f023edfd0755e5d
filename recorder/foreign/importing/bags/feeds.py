"""For each stream of a rig: its topic, and how a ROS message becomes one that the aligner takes."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec
import numpy as np
from numcodecs import Blosc

from recorder.bus.messages import Frame, Sample
from recorder.device.framing import Framing
from recorder.device.jpeg_frame import JpegFrame
from recorder.device.process.camera_loop import is_dark, keeps_jpegs
from recorder.foreign.importing.bags.targets import PartOrder
from recorder.media.codecs import encode_frame, frame_codec, frame_fault
from recorder.model.chain import chain_of
from recorder.pose.jacobians import tool_motion
from recorder.rig.file import Device
from recorder.ros import joints
from recorder.ros.fields import number_at, single_paths
from recorder.ros.options import RosArmOptions
from recorder.ros.pictures import colour_frame, depth_image, own_png
from recorder.schema.streams import Stream
from recorder.store.format.header import ArraySpec

EFFORT = "joint_effort"
_UNTIMED: dict[str, Any] = {"capture_ns": 0, "arrival_ns": 0}


@dataclass(frozen=True, eq=False)
class TopicFeed:
    """`convert` raises ValueError for a message that cannot be used, and leaves the time to its caller."""

    device: Device
    topic: str
    convert: Callable[[Any], Any]
    is_order: bool = False  # it need only speak when its target changes


def with_depth_apart(stream: Stream) -> list[Stream]:
    """Depth has a topic and stamps of its own, so it is aligned as another camera is."""
    apart = partial(msgspec.structs.replace, stream)
    return [apart(depth=None), apart(name=f"{stream.name}/depth", image=None)] if stream.depth else [stream]


def feeds_of(
    device: Device, streams: Mapping[str, Stream], specs: Mapping[str, ArraySpec]
) -> Iterator[TopicFeed]:
    name, options = device.name, device.options
    if device.kind == "arm":
        yield from _Arm(device).feeds()
    elif device.kind == "sensor":
        paths = {array: single_paths(own) for array, own in options.fields.items()}
        yield TopicFeed(device, options.topic, partial(_sensed, name, paths))
    else:
        for stream in (each for each in streams.values() if each.device == name):
            pictures = _Pictures(device, stream, specs[stream.arrays[0].key])
            yield TopicFeed(
                device,
                *(
                    (options.topic, pictures.colour)
                    if stream.image
                    else (options.depth_topic, pictures.depth)
                ),
            )


def _sensed(name: str, paths: Mapping[str, list[str]], message: Any) -> Sample:
    values: Any = {array: [number_at(message, path) for path in own] for array, own in paths.items()}
    return Sample(stream=name, values=values, **_UNTIMED)


class _Pictures:
    """Gives the bytes that are stored, which are the message's own wherever the array can hold those."""

    def __init__(self, device: Device, stream: Stream, spec: ArraySpec) -> None:
        self._framing, self._spec = Framing.of(device.settings, device.options), spec
        self._keeps_jpegs = keeps_jpegs(device.settings, self._framing)
        self._frame = partial(Frame, stream=stream.name, number=0, **_UNTIMED)

    def colour(self, message: Any) -> Frame:
        frame = colour_frame(message)
        sent = frame.untouched if self._keeps_jpegs and isinstance(frame, JpegFrame) else None
        try:
            pixels = self._framed(frame.rgb)
        except RuntimeError as error:
            raise ValueError("its JPEG does not decode") from error
        return self._frame(image=sent.data if sent else self._stored(message, pixels), dark=is_dark(pixels))

    def depth(self, message: Any) -> Frame:
        return self._frame(depth=self._stored(message, self._framed(depth_image(message))))

    def _framed(self, pixels: Any) -> Any:
        if (size := pixels.shape[1::-1]) != self._framing.captured:
            wanted = "{}x{}".format(*self._framing.captured)
            raise ValueError(f"it is {size[0]}x{size[1]}, and the camera's width and height are {wanted}")
        return self._framing.apply(pixels)

    def _stored(self, message: Any, pixels: Any) -> bytes:
        spec = self._spec
        png = own_png(message) if spec.codec == "png" else b""
        if png and not frame_fault(png, "png", spec.shape, np.dtype(spec.dtype)):
            return png
        if spec.codec == "lossless":  # a recording cannot wait for zstd, but the bag may have had it
            shuffle = Blosc.SHUFFLE if pixels.itemsize > 1 else Blosc.NOSHUFFLE
            return bytes(Blosc("zstd", 3, shuffle).encode(np.ascontiguousarray(pixels)))
        return encode_frame(pixels, frame_codec(spec.codec), spec.jpeg_quality)


def arm_sizes(options: RosArmOptions, count: int, *, has_pose: bool) -> dict[str, int]:
    """The arrays of a recorded arm, less those that nothing in the bag gives."""
    sizes = {"eef_pose": 6 * has_pose, "eef_pose_vel": 6 * has_pose * options.velocity}
    sizes |= {"joint": count, "joint_vel": count * options.velocity}
    return {name: size for name, size in sizes.items() if size}


class _Arm:
    """Its state, its gripper's, and the targets of both."""

    def __init__(self, device: Device) -> None:
        self._device, self._name = device, device.name
        self._options = options = RosArmOptions(**device.description.options)
        self._chain = device.urdf and chain_of(device.urdf)
        self._joints = options.joint_names(device.urdf)
        self._gripper = [options.gripper_joint or ""]

    def feeds(self) -> Iterator[TopicFeed]:
        options, feed = self._options, partial(TopicFeed, self._device)
        yield feed(options.topic, self._state)
        if options.gripper_joint:
            yield feed(options.gripper_topic or options.topic, self._gripper_state)
        if topic := options.targets_topic:
            yield feed(topic, self._target, is_order=True)
            if options.gripper_joint:
                yield feed(options.gripper_action_topic or topic, self._gripper_target, is_order=True)

    def _state(self, message: Any) -> Sample:
        values: dict[str, Any] = {"joint": (joint := joints.measured(message, self._joints))}
        for name, key in (("joint_vel", "velocity"), (EFFORT, "effort")):
            try:
                values |= (
                    {name: joints.measured(message, self._joints, key)} if getattr(self._options, key) else {}
                )
            except ValueError as error:
                raise ValueError(f"{error}. Set {key} = false") from error
        if self._chain:
            values["eef_pose"] = self._chain.forward(tuple(joint))
            if self._options.velocity:
                values["eef_pose_vel"] = tool_motion(self._chain.jacobian(tuple(joint)), values["joint_vel"])
        return Sample(stream=self._name, values=values, **_UNTIMED)

    def _gripper_state(self, message: Any) -> Sample:
        closed = self._options.closedness(*joints.measured(message, self._gripper))
        return Sample(stream=f"{self._name}/gripper", values={"gripper": [closed]}, **_UNTIMED)

    def _target(self, message: Any) -> PartOrder:
        count, settings, robot = len(self._joints), self._device.settings, self._device.urdf
        if hasattr(message, "pose") and settings.action != "pose":
            raise ValueError('it is a pose. Set action = "pose", with a `urdf` and a `tool_link`')
        if robot and (pose := joints.pose_target(message, settings.base_link or robot.links[0].name)):
            return PartOrder.of(self._name, 0, [(0, pose)], message)
        if (numbers := joints.unnamed_numbers(message)) is None:
            points = joints.joint_targets(message, self._options.action_joints[:count] or self._joints)
        elif len(numbers) in (count, count + 1):  # the last may be a gripper's
            points = [(0, numbers[:count])]
        else:
            raise ValueError(f"it has {len(numbers)} numbers, for {count} joints")
        if self._chain and settings.action == "pose":
            points = [(due_ns, list(self._chain.forward(tuple(joint)))) for due_ns, joint in points]
        return PartOrder.of(self._name, 0, points, message)

    def _gripper_target(self, message: Any) -> PartOrder:
        options, count = self._options, len(self._joints)
        try:
            if (numbers := joints.unnamed_numbers(message)) is None:
                points = joints.joint_targets(message, options.action_joints[count:] or self._gripper)
            elif len(numbers) == (1 if options.gripper_action_topic else count + 1):
                points = [(0, numbers[-1:])]
            else:
                raise ValueError(f"none of its {len(numbers)} numbers is known to be the gripper's")
        except ValueError as error:
            fix = (
                "Set gripper_action_topic to the topic of the gripper's targets, or else to that of its state"
            )
            raise type(error)(f"{error}. {fix}") from error
        return PartOrder.of(self._name, 1, [(at, [options.closedness(*own)]) for at, own in points], message)
