"""A tracker's reports, as the states of the handheld gripper that it is fixed to. No I/O."""

import math

from recorder.bus.messages import Input, Sample
from recorder.device.settings import TrackerSettings
from recorder.motion.sources.tracker import HandStep, TrackedPose, TrackerLink
from recorder.pose import compose, displacement
from recorder.schema.actions import POSITION, ROTATION
from recorder.schema.streams import Values


class HandheldStates:
    """Gives a state for every report. One that cannot be believed says why, and repeats the last values."""

    def __init__(self, name: str, settings: TrackerSettings) -> None:
        assert settings.fingertips is not None
        self._name, self._fingertips = name, settings.fingertips
        self._latency_ns = round(settings.latency_s * 1e9)
        self._values: dict[str, Values] = {"eef_pose": (0.0,) * 6}
        if settings.gripper_width_m:
            self._values["gripper"] = (0.0,)
        self._last, self._last_ns, self._step = TrackedPose(False), 0, HandStep()

    def sample(self, word: Input, *, clock_fallback: bool = False) -> Sample:
        reading, capture_ns = word.reading, word.capture_ns - self._latency_ns
        lost = TrackerLink.fault_of(reading)
        if not lost and "gripper" in self._values and reading.gripper is None:
            lost = "gives no opening, though its gripper_width_m is not 0"
        if lost or reading.pose is None:
            self._last, self._step = TrackedPose(False), HandStep()
        else:
            lost = "leapt as no hand can" if self._leaps(reading, capture_ns) else ""
            self._values = self._values | {"eef_pose": compose(reading.pose, self._fingertips)}
            if "gripper" in self._values:
                self._values["gripper"] = (min(max(reading.gripper or 0.0, 0.0), 1.0),)
        return Sample(
            stream=self._name,
            capture_ns=capture_ns,
            arrival_ns=word.arrival_ns,
            values=self._values,
            device_ns=reading.device_ns,
            clock_fallback=clock_fallback,
            lost=lost,
        )

    def _leaps(self, reading: TrackedPose, capture_ns: int) -> bool:
        last, dt_ns, last_step = self._last, capture_ns - self._last_ns, self._step
        self._last, self._last_ns = reading, capture_ns
        if last.pose is None or reading.pose is None:
            return False
        if last.device_ns is not None and reading.device_ns is not None:
            dt_ns = max(reading.device_ns - last.device_ns, 0)
        way = displacement(last.pose, reading.pose)
        self._step = HandStep(math.hypot(*way[POSITION]), math.hypot(*way[ROTATION]), dt_ns / 1e9)
        return not self._step.can_follow(last_step)
