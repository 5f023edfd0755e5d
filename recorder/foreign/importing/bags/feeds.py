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
from recorder.media.codecs import encode_frame, frame_codec, frame_fault
from recorder.rig.file import Device
from recorder.ros.arm import ArmMessages
from recorder.ros.options import RosArmOptions
from recorder.ros.pictures import colour_frame, depth_image, own_png
from recorder.ros.sensor import SensorMessages
from recorder.schema.streams import Stream
from recorder.store.format.header import ArraySpec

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
        yield from _arm_feeds(device)
    elif device.kind == "sensor":
        yield TopicFeed(device, options.topic, partial(_sensed, name, SensorMessages(options.fields)))
    else:
        for stream in (each for each in streams.values() if each.device == name):
            pictures = _Pictures(device, stream, specs[stream.arrays[0].key])
            if stream.image:
                yield TopicFeed(device, options.topic, pictures.colour)
            else:
                yield TopicFeed(device, options.depth_topic, pictures.depth)


def _sensed(name: str, messages: SensorMessages, message: Any) -> Sample:
    values: Any = messages.values(message)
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


def arm_messages(arm: Device) -> ArmMessages:
    messages = ArmMessages(arm.name, RosArmOptions(**arm.description.options), arm.urdf)
    messages.expect(arm.settings.action, arm.settings.base_link)
    return messages


def _arm_feeds(arm: Device) -> Iterator[TopicFeed]:
    options, messages = RosArmOptions(**arm.description.options), arm_messages(arm)
    feed, sample = partial(TopicFeed, arm), partial(Sample, **_UNTIMED)
    yield feed(options.topic, lambda message: sample(stream=arm.name, values=messages.state(message)))
    if options.gripper_joint:
        yield feed(
            options.gripper_topic or options.topic,
            lambda message: sample(
                stream=f"{arm.name}/gripper", values={"gripper": [messages.closedness(message)]}
            ),
        )
    if topic := options.targets_topic:
        yield feed(topic, messages.target, is_order=True)
    if topic := options.gripper_targets_topic:
        yield feed(topic, messages.gripper_target, is_order=True)
