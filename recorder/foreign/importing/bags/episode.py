"""One bag, through the aligner, to the steps of an episode."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from recorder.align.aligner import Aligner
from recorder.align.steps import AlignedStep
from recorder.device.targets import TargetsInForce
from recorder.foreign.importing.bags import survey
from recorder.foreign.importing.bags.feeds import TopicFeed, feeds_of, with_depth_apart
from recorder.foreign.importing.bags.files import Bag
from recorder.foreign.importing.bags.timeline import BagClock, Reordering
from recorder.foreign.importing.source import ImportSource, SourceEpisode, SourceStep
from recorder.media.h264 import Encoder
from recorder.rig import arrays
from recorder.rig.file import Rig
from recorder.ros.fields import stamp_ns
from recorder.ros.joints import OtherJoints
from recorder.schema.arrays import STAGE, TIME
from recorder.schema.errors import DatasetError
from recorder.schema.flags import COUNTED_FLAGS, warnings_of
from recorder.schema.streams import Stream

_RAGGED_NS = 1_500_000_000  # a recorder finds and leaves its topics one by one, and nodes stop one by one


class BagEpisode:
    """Raises DatasetError if the rig file does not fit the bag, and from `steps` where the bag breaks off."""

    def __init__(
        self, name: str, bag: Bag, rig: Rig, source: ImportSource, rotations: dict[str, list[float]]
    ) -> None:
        self._bag, self._rig, self._source, self._rotations = bag, rig, source, rotations
        every = (each for stream in arrays.streams(rig) for each in with_depth_apart(stream))
        self._streams = {s.name: s for s in every if s.kind != "command" or (s.action and s.action.parts)}
        self._counts = {
            name: Counter[str]() for name in (*COUNTED_FLAGS, "malformed_messages", "lost_samples")
        }
        self._notes: list[str] = []
        self.episode = SourceEpisode(name, self._steps(), rig=rig.resolved(), operator=rig.dataset.operator)
        self._feeds = self._usable_feeds()
        topics = dict.fromkeys(feed.topic for feed in self._feeds)
        self._clock = BagClock({t: ns for t in topics if (ns := survey.lag_ns(bag, t)) is not None})
        for name, device in rig.devices.items():
            own = {feed.topic: bag.counts[feed.topic] for feed in self._feeds if feed.device is device}
            self.episode.devices[name] = survey.facts_of(bag, device, self._notes) | {"messages": own}
            if device.kind == "arm" and own:
                survey.check_order(bag, device)
        source.guesses += self._guesses(list(topics))

    def _usable_feeds(self) -> list[TopicFeed]:
        """An optional device is absent if it has nothing usable, or comes long after the others."""
        specs = {spec.key: spec for spec in self._source.layout.arrays if spec.group == "data"}
        feeds = [f for device in self._rig.devices.values() for f in feeds_of(device, self._streams, specs)]
        firsts_ns, absent = dict[TopicFeed, int](), set[str]()
        for feed in feeds:
            try:
                firsts_ns[feed] = survey.first_usable_ns(self._bag, feed)
            except DatasetError as error:
                if not feed.device.settings.optional or len(absent | {feed.device.name}) == len(
                    self._rig.devices
                ):
                    raise
                absent.add(feed.device.name)
                self._notes.append(error.what)
        states = {feed: ns for feed, ns in firsts_ns.items() if not feed.is_order}
        required = (ns for feed, ns in states.items() if not feed.device.settings.optional)
        start_ns = max(required, default=min(states.values(), default=0))
        absent |= {feed.device.name for feed, ns in states.items() if ns > start_ns + _RAGGED_NS}
        self.episode.absent, self.episode.started_unix_s = sorted(absent), start_ns / 1e9
        return [feed for feed in feeds if feed.device.name not in absent]

    def _guesses(self, topics: Sequence[str]) -> Iterator[str]:
        for topic in topics:
            if topic in self._clock.foreign:
                yield f"{topic} is stamped by another clock, which was learned from its arrivals."
            elif not self._clock.trusts(topic):
                yield f"{topic} has no stamps of when it was sent, so it is timed by its arrival."
        if any(feed.is_order for feed in self._feeds):
            yield "A bag does not say who drove, so its actions are counted as teleop."

    def _steps(self) -> Iterator[SourceStep]:
        layout, episode, blanks = self._source.layout, self.episode, self._blanks()
        columns = {spec.key: spec.attrs["columns"] for spec in layout.arrays if spec.group == "quality"}
        videos = {
            spec.key: Encoder(spec.shape, layout.rate_hz) for spec in layout.arrays if spec.codec == "h264"
        }
        depths = [stream for stream in self._streams.values() if stream.depth]
        control, times_ns, count = Counter[str](), [0, 0], 0
        try:
            for count, step in enumerate(self._aligned(), 1):
                for stream in depths:
                    step.flags[stream.device] |= step.flags.pop(stream.column)
                for name, bit in COUNTED_FLAGS.items():
                    self._counts[name].update(column for column, flags in step.flags.items() if flags & bit)
                control.update({*step.sources.values()})
                times_ns = [times_ns[0] if count > 1 else step.time_ns, step.time_ns]
                data = blanks | step.values | {TIME: step.time_ns / 1e9, STAGE: 0}
                data |= {key: encoder.encode(data[key]) for key, encoder in videos.items()}
                yield SourceStep(data, step.quality(columns))
            rate_hz = (count - 1) * 1e9 / (times_ns[1] - times_ns[0]) if count > 10 else layout.rate_hz
            if abs(rate_hz / layout.rate_hz - 1) > 0.03:
                self._notes.append(f"steps came at {rate_hz:.1f} Hz, not {layout.rate_hz:g}")
        finally:
            episode.counts = {name: dict(counter) for name, counter in self._counts.items()}
            episode.control_steps = dict(control)
            episode.warnings = [*warnings_of(episode.counts, episode.absent), *self._notes]
            self._source.problems += [f"{episode.name}: {each.rstrip('.')}." for each in episode.warnings]

    def _blanks(self) -> dict[str, Any]:
        """A rig's are in its own codecs, and an import may have chosen PNG instead."""
        blanks = arrays.blanks(self._rig)
        specs = (spec for spec in self._source.layout.arrays if spec.codec == "png" and spec.key in blanks)
        return blanks | {spec.key: spec.blank() for spec in specs}

    def _aligned(self) -> Iterator[AlignedStep]:
        """It begins once every stream has, and a stream that ends just before the others ends it cleanly."""
        dataset, absent = self._rig.dataset, self.episode.absent
        awaited = {name for name, stream in self._streams.items() if stream.device not in absent}
        latest: dict[str, Any] = {}
        aligner, first_ns, last_ns, now_ns, has_steps = None, None, 0, 0, False
        for now_ns, messages in self._instants(list(self._streams.values())):
            first_ns = now_ns if first_ns is None else first_ns
            if aligner is None:
                latest |= {message.stream: message for message in messages}
                if not latest.keys() >= awaited:
                    continue
                if now_ns - first_ns > _RAGGED_NS:
                    late = f"{messages[0].stream} began {(now_ns - first_ns) / 1e9:.1f} s late"
                    self._notes.append(f"{late}, and what came before is left out")
                aligner = Aligner(
                    list(self._streams.values()),
                    rate_hz=dataset.rate_hz,
                    reference=dataset.reference,
                    start_ns=(last_ns := now_ns),
                    rotations=self._rotations,
                    absent=absent,
                )
                messages = list(latest.values())
            for message in messages:
                aligner.add(message)
            for step in aligner.poll(now_ns):
                self._rotations |= aligner.first_rotations | self._rotations
                last_ns, has_steps, self.episode.absent = step.time_ns, True, sorted(aligner.absent)
                yield step
            if aligner.fault and now_ns - last_ns > _RAGGED_NS:
                fix = "To hold its last value for longer, raise its max_age_s."
                raise DatasetError(f"{aligner.fault.what}.", fix=fix)
        if aligner is None or not has_steps:
            raise DatasetError("Its topics never all have messages at the same time.")
        if aligner.fault:
            self._notes.append(
                f"its last {(now_ns - last_ns) / 1e9:.1f} s are left out, as {aligner.fault.what}"
            )

    def _instants(self, streams: Sequence[Stream]) -> Iterator[tuple[int, list[Any]]]:
        """Each time with its messages, and with the command then in force for each arm among them."""
        arms = {s.device: TargetsInForce(s.device, s.action) for s in streams if s.action}
        for now_ns, group in groupby(self._in_order(), lambda message: message.capture_ns):
            messages, touched = list(group), {}
            for message in messages:
                if arm := arms.get(name := message.stream.partition("/")[0]):
                    touched[name] = arm
                    arm.add(message)
            yield now_ns, [*messages, *filter(None, (arm.command(now_ns) for arm in touched.values()))]

    def _in_order(self) -> Iterator[Any]:
        reordering, lasts_ns = Reordering(), dict[TopicFeed, int]()
        by_topic: dict[str, list[TopicFeed]] = {}
        for feed in self._feeds:
            by_topic.setdefault(feed.topic, []).append(feed)
        try:
            for topic, logged_ns, sent in self._bag.messages(by_topic):
                for feed in by_topic[topic]:
                    if not (message := self._timed(feed, sent, logged_ns, lasts_ns.get(feed))):
                        continue
                    if message.capture_ns <= max(lasts_ns.get(feed, -(2**63)), reordering.released_ns):
                        self._counts["lost_samples"][feed.device.name] += 1
                        continue
                    lasts_ns[feed] = message.capture_ns
                    yield from reordering.add(message)
        except DatasetError:
            yield from reordering.release()
            raise
        yield from reordering.release()

    def _timed(self, feed: TopicFeed, sent: Any, logged_ns: int, last_ns: int | None) -> Any:
        try:
            message = feed.convert(sent)
        except OtherJoints:
            return None
        except ValueError:
            self._counts["malformed_messages"][feed.device.name] += 1
            return None
        settings, is_stamped = feed.device.settings, self._clock.trusts(feed.topic)
        time_ns, fell_back = self._clock.time(feed, feed.topic, stamp_ns(sent), logged_ns)
        # A latency that was measured up to the arrival is already in a stamp.
        if not feed.is_order and (not is_stamped or getattr(settings, "latency_from", "") == "stamp"):
            time_ns -= round(settings.latency_s * 1e9)
        if last_ns is not None and not is_stamped:
            time_ns = max(time_ns, last_ns + 1)
        if last_ns is not None and last_ns - time_ns > settings.max_age_s * 1e9:
            raise DatasetError(f"The stamps of {feed.topic} go back by {(last_ns - time_ns) / 1e9:.2f} s.")
        message.capture_ns = time_ns
        if not feed.is_order:
            message.clock_fallback = fell_back
        return message
