"""Live steps, made by the aligner that makes the recorded ones. No I/O."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from recorder.align.aligner import Aligner
from recorder.align.steps import AlignedStep
from recorder.media.codecs import decode_frame, frame_codec
from recorder.pose.paths import pose_on_path
from recorder.schema.streams import Stream, pose_field

MAX_STEPS = 64
_RETRY_NS = 100_000_000


class Observation(Mapping[str, NDArray[Any]]):
    """The latest steps, oldest first: by dataset key, an array of shape (n, ...).

    Images are decoded when they are first asked for. An absent optional device has no keys.
    """

    def __init__(self, steps: Sequence[AlignedStep], arrays: Mapping[str, Any]) -> None:
        self.time_s: NDArray[np.float64] = np.array(
            [step.time_ns / 1e9 for step in steps]
        )  # time.monotonic()
        self.control: dict[str, str] = steps[-1].sources  # by arm: who was in control at the last step
        self.flags: dict[str, list[int]] = {name: [s.flags[name] for s in steps] for name in steps[-1].flags}
        self.steps, self._arrays = steps, arrays  # the aligner's own, with frames still encoded
        self._keys = [key for key in arrays if all(key in step.values for step in steps)]
        self._decoded: dict[str, NDArray[Any]] = {}

    def __getitem__(self, key: str) -> NDArray[Any]:
        if key not in self._keys:
            raise KeyError(f"{key!r} is not observed now; these are: {', '.join(self._keys)}")
        if key not in self._decoded:
            array = self._arrays[key]
            out = np.empty((len(self.steps), *array["shape"]), array["dtype"])
            for index, step in enumerate(self.steps):
                if array["codec"] == "rows":
                    out[index] = np.reshape(step.values[key], array["shape"])
                else:
                    decode_frame(step.values[key], frame_codec(array["codec"]), out[index])
            self._decoded[key] = out
        return self._decoded[key]

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)


class LiveSteps:
    """The latest steps of a running rig. After a fault it starts again, and joins no steps across the gap."""

    def __init__(self, rig: Mapping[str, Any], now_ns: int) -> None:
        self.steps: deque[AlignedStep] = deque(maxlen=MAX_STEPS)
        self.trouble = "no step has been made yet"
        self._rig = rig
        self.streams = [s for s in msgspec.convert(rig["streams"], list[Stream]) if s.kind != "input"]
        self._recent: dict[str, deque[Any]] = {s.name: deque(maxlen=int(s.rate_hz) + 2) for s in self.streams}
        held_s = MAX_STEPS / rig["rate_hz"] + 1
        self._paths = {
            s.name: deque[Any](maxlen=int(s.rate_hz * held_s))
            for s in self.streams
            if pose_field([s], s.name)
        }
        self._rotations = dict(rig["rotations"])
        self.restart(now_ns)

    def restart(
        self, start_ns: int, rotations: Mapping[str, Any] | None = None, absent: Sequence[str] = ()
    ) -> None:
        """Given an episode's start, the steps from here on are the very ones that it stores."""
        self._start_ns, self._rotations = start_ns, self._rotations if rotations is None else dict(rotations)
        self._aligner = Aligner(
            self.streams,
            rate_hz=self._rig["rate_hz"],
            reference=self._rig["reference"],
            start_ns=start_ns,
            rotations=self._rotations,
            absent=absent,
        )
        self.steps.clear()
        self.made = 0  # the steps since then, of which `steps` holds the last
        for messages in self._recent.values():
            for message in messages:
                self._aligner.add(message)

    def add(self, message: Any) -> None:
        if (recent := self._recent.get(message.stream)) is not None:
            recent.append(message)
            if message.stream in self._paths:
                self._paths[message.stream].append(message)
            self._aligner.add(message)

    def newest_pictures(self) -> Iterator[tuple[str, bytes]]:
        """By key, each camera's latest frame, unless the last step has already taken it."""
        taken = self.steps[-1].values if self.steps else {}
        for stream in self.streams:
            frames = self._recent[stream.name]
            if stream.image and frames and frames[-1].image is not taken.get(stream.image.key):
                yield stream.image.key, frames[-1].image
                yield from [(stream.depth.key, frames[-1].depth)] if stream.depth else ()

    def tool_at(self, arm: str, at_ns: int) -> Sequence[float]:
        """At any moment of the steps that are held, as a camera exposes between two of them."""
        field, samples = pose_field(self.streams, arm), self._paths[arm]
        return pose_on_path(
            [each.capture_ns for each in samples], [each.values[field] for each in samples], at_ns
        )

    def commanded(self) -> list[float]:
        """The action that the gates last said was in force. It is newer than any step's."""
        arms = (self._recent[stream.name] for stream in self.streams if stream.action)
        return [value for commands in arms for value in commands[-1].target]

    def poll(self, now_ns: int) -> bool:
        """True if there are new steps."""
        steps = self._aligner.poll(now_ns)
        self.steps.extend(steps)
        self.made += len(steps)
        self._rotations = self._aligner.first_rotations | self._rotations
        if self._aligner.fault:
            self.trouble = str(self._aligner.fault)
            self.steps.clear()
            if now_ns - self._start_ns > _RETRY_NS:
                self.restart(now_ns)
        return bool(self.steps and steps)
