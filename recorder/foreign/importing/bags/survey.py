"""What the first messages of a bag show: its topics, its clocks and lenses, and whether a rig file fits."""

import contextlib
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from recorder.device.framing import Framing
from recorder.foreign.importing.bags.feeds import TopicFeed, arm_messages
from recorder.foreign.importing.bags.files import Bag, Logged
from recorder.model.stored import model_facts
from recorder.rig.file import Device
from recorder.rig.text import nearest
from recorder.ros.arm import TARGETS_TO_JUDGE
from recorder.ros.draft import Topic
from recorder.ros.fields import stamp_ns
from recorder.ros.pictures import DEPTH_SCALE_M, lens_facts
from recorder.schema.errors import DatasetError

_FIRST, _MOST = 60, 5000  # messages that show a topic's rate and clock; and among which one must be usable
_KEPT_BYTES = 4096


def first_messages(bag: Bag, topics: Sequence[str], most: int = _FIRST) -> Iterator[Logged]:
    """Damage further on is left for the reading of the steps to report."""
    with contextlib.suppress(DatasetError):
        yield from (each for each in islice(bag.messages(topics), most) if each.message is not None)


def topic_of(bag: Bag, name: str) -> Topic:
    messages, times_ns = list[Any](), []
    for _, logged_ns, message in first_messages(bag, [name]):
        times_ns.append(stamp_ns(message) or logged_ns)
        if not messages or getattr(getattr(message, "data", None), "nbytes", 0) < _KEPT_BYTES:
            messages.append(message)
    return Topic(name, bag.types.get(name, ""), messages, times_ns)


def lag_ns(bag: Bag, topic: str) -> int | None:
    """The least time from a stamp to its message's arrival. None if the stamps are missing or stand still."""
    stamps = [(stamp_ns(each.message), each.logged_ns) for each in first_messages(bag, [topic])]
    lags_ns = {stamp: logged_ns - stamp for stamp, logged_ns in stamps if stamp}
    return min(lags_ns.values()) if len(lags_ns) >= min(2, len(stamps) or 1) else None


def first_usable_ns(bag: Bag, feed: TopicFeed) -> int:
    """When the first message arrived that the feed can use. Raises DatasetError if there is none."""
    topic, why = feed.topic, "none of its messages can be decoded"
    if not bag.counts[topic]:
        raise DatasetError(f"The bag has no message on {topic}.", fix=nearest(topic, +bag.counts))
    for _, logged_ns, message in islice(bag.messages([topic]), _MOST):
        if topic in bag.undescribed:
            raise DatasetError(
                f"The bag does not describe {bag.types[topic]}, the type of {topic}.",
                fix="Where that type is installed, write the bag as MCAP with `ros2 bag convert`.",
            )
        try:
            if message is not None and feed.convert(message):
                return logged_ns
        except ValueError as error:
            why = str(error)
    raise DatasetError(f"{feed.device.name} cannot use {topic}, as {why}.")


def check_order(bag: Bag, arm: Device) -> None:
    """A position controller takes unnamed numbers, in an order that its joint states need not have."""
    state_topic, topic = arm.options.topic, arm.options.action_topic or arm.options.command_topic
    messages, state, targets, states = arm_messages(arm), None, list[list[float]](), []
    for each in first_messages(bag, [state_topic, topic], 4 * _MOST) if topic else ():
        with contextlib.suppress(ValueError):
            if each.topic == state_topic:
                state = messages.joint_state(each.message)
            elif (numbers := messages.unnamed_target(each.message)) is None:
                return
            elif state:
                targets.append(numbers)
                states.append(state)
    if len(targets) >= TARGETS_TO_JUDGE and (why := messages.misorder(targets, states)):
        raise DatasetError(f"{arm.name} cannot use {topic}, as {why}.")


def facts_of(bag: Bag, device: Device, warnings: list[str]) -> dict[str, Any]:
    """What a driver would have said of itself."""
    options = device.options
    if device.kind != "camera":
        return model_facts(device.urdf) if device.urdf else {}
    facts: dict[str, Any] = {"depth_scale_m": DEPTH_SCALE_M} if options.depth else {}
    framing = Framing.of(device.settings, options)
    try:
        if options.info_topic and not device.settings.intrinsics:
            if not (first := next(first_messages(bag, [options.info_topic]), None)):
                raise ValueError("it has no message")
            facts |= lens_facts(first.message, options.topic, framing.captured)
    except ValueError as error:
        warnings.append(f"{device.name} has no lens from {options.info_topic}, as {error}")
    return framing.describe(facts)
