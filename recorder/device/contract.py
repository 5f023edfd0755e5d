"""What every driver must do, as pytest mixins. See docs/drivers.md.

Subclass one in a class named `Test...`, and give it a `driver` fixture that yields an unopened driver.
An arm or an actuator is engaged and told to keep still; nothing here asks anything to move.
"""

import json
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import numpy as np

from recorder.device.driver import (
    Actuator,
    Arm,
    ArmState,
    Camera,
    CameraFrame,
    Driver,
    InputDriver,
    Leader,
    MovingDriver,
    Sensor,
    Teleop,
    TeleopReport,
    Tracker,
)
from recorder.device.process.frame_clock import is_plausible
from recorder.device.process.values import pack
from recorder.device.settings import actuator_space
from recorder.motion.sources.tracker import TrackerLink
from recorder.pose import turn_between

__all__ = [
    "ActuatorContract", "ArmContract", "CameraContract", "LeaderContract", "SensorContract", "TeleopContract",
    "TrackerContract",
]  # fmt: skip

T = TypeVar("T")


@contextmanager
def _opened(driver: Driver) -> Iterator[Any]:
    try:
        yield driver.open()
    finally:
        driver.close()


def _check_extras(driver: Driver, values: Mapping[str, Sequence[float]]) -> None:
    sizes = {extra.name: math.prod(extra.shape) for extra in driver.extras()}
    assert set(values) == set(sizes), f"a sample has extras {set(values)}, but extras() names {set(sizes)}"
    for name, size in sizes.items():
        assert np.shape(values[name]) == (size,), f"extra {name} must be {size} numbers in a flat sequence"
        assert np.isfinite(values[name]).all(), f"extra {name} is not finite"


def _check_clock(stamps: Sequence[int | None]) -> None:
    known = [stamp for stamp in stamps if stamp is not None]
    assert all(type(stamp) is int for stamp in known), "device_ns must be a Python int, or None"
    assert known == sorted(set(known)), "device_ns must increase: is a sample being repeated?"


def _check_buttons(buttons: frozenset[str]) -> None:
    assert isinstance(buttons, frozenset), "buttons must be a frozenset"
    assert all(name == name.lower() for name in buttons), "button names are lower case"


def _check_returns_at_once(call: Callable[[], object], what: str) -> None:
    # The median, because a busy machine can hold up any single call.
    durations_s = []
    for _ in range(21):
        start = time.monotonic()
        call()
        durations_s.append(time.monotonic() - start)
    assert np.median(durations_s) < 0.005, f"{what} must not block"


class _DriverContract:
    patience_s = 20.0  # for one sample to arrive

    def _wait(self, read: Callable[[], T | None]) -> T:
        deadline = time.monotonic() + self.patience_s
        while (sample := read()) is None:
            assert time.monotonic() < deadline, f"read() gave nothing for {self.patience_s} s"
            time.sleep(0.001)
        return sample

    def test_describes_itself_before_it_is_opened(self, driver: Driver) -> None:
        assert isinstance(driver.options, driver.options_type), "options must be an options_type"
        names = [extra.name for extra in driver.extras()]
        assert len(set(names)) == len(names), "extras need distinct names"
        for extra in driver.extras():
            assert extra.name.isidentifier(), f"{extra.name!r} cannot be part of an array's name"
            assert np.dtype(extra.dtype).kind in "biuf", f"extra {extra.name} must be numeric"

    def test_facts_are_json_and_close_is_always_safe(self, driver: Driver) -> None:
        driver.close()
        extras = list(driver.extras())
        with _opened(driver) as facts:
            for name, value in (("open", facts), ("detail", driver.detail())):
                assert isinstance(value, dict), f"{name}() must return a dict"
                json.dumps(value, allow_nan=False)
            _check_returns_at_once(driver.detail, "detail()")
            assert list(driver.extras()) == extras, "extras() must be known from the options alone"
        driver.close()


class CameraContract(_DriverContract):
    """The checks that every `Camera` must pass."""

    def test_frames_are_new_and_match_the_options(self, driver: Camera) -> None:
        size = (driver.options.height, driver.options.width)
        frames: list[CameraFrame] = []
        pixels = []
        with _opened(driver):
            for _ in range(5):
                frame = self._wait(lambda: driver.read(0.1))
                assert frame.rgb.shape == (*size, 3), f"rgb is {frame.rgb.shape}, not {(*size, 3)}"
                assert frame.rgb.dtype == np.uint8, "rgb must be uint8"
                if driver.options.depth:
                    assert frame.depth is not None, "depth was asked for"
                    assert frame.depth.shape == size, f"depth is {frame.depth.shape}, not {size}"
                    assert frame.depth.dtype == np.uint16, "depth must be uint16"
                else:
                    assert frame.depth is None, "depth was not asked for"
                assert type(frame.number) is int, "number must be a Python int"
                assert frame.host_ns is None or is_plausible(frame.host_ns, time.monotonic_ns()), (
                    "host_ns must be on the clock of time.monotonic_ns()"
                )
                _check_extras(driver, frame.extras)
                frames.append(frame)
                pixels.append(frame.rgb.tobytes())
            noisy = driver.has_noise()
        numbers = [frame.number for frame in frames]
        assert numbers == sorted(set(numbers)), f"frame numbers must increase, but were {numbers}"
        for domain in {frame.clock_domain for frame in frames}:
            _check_clock([frame.device_ns for frame in frames if frame.clock_domain == domain])
        if noisy:
            assert len(set(pixels)) == len(pixels), "frames repeat; if they may, has_noise() must be False"

    def test_read_keeps_to_its_timeout(self, driver: Camera) -> None:
        with _opened(driver):
            self._wait(lambda: driver.read(0.1))
            for _ in range(3):
                start = time.monotonic()
                driver.read(0.001)
                assert time.monotonic() - start < 2.0, "read() must return after its timeout"


class _MovingContract(_DriverContract):
    def _hold_briefly(
        self, driver: MovingDriver, hold: Callable[[], None], name: str, check_still: Callable[[Any], None]
    ) -> None:
        """Engage it, give it the target that keeps it still, and release it. `name` is the method's."""
        try:
            driver.engage()
            _check_returns_at_once(hold, f"{name}()")
            until = time.monotonic() + 0.1
            while time.monotonic() < until:
                hold()
                if state := driver.read():
                    check_still(state)
                time.sleep(1 / driver.options.rate_hz)
        finally:
            driver.release()
        check_still(self._wait(driver.read))


class ArmContract(_MovingContract):
    """The checks that every `Arm` must pass."""

    still_m = 0.001
    still_rad = 0.005

    def _check_still(self, first: ArmState, state: ArmState) -> None:
        if not len(first.pose):  # its driver knows only joints
            turn_rad = np.abs(np.subtract(first.joint, state.joint)).max()
            assert turn_rad < self.still_rad, f"the arm moved from {first.joint} to {state.joint}"
            return
        before, after = first.pose, state.pose
        assert math.dist(before[:3], after[:3]) < self.still_m, f"the arm moved from {before} to {after}"
        turn_rad = math.hypot(*turn_between(before[3:], after[3:]))
        assert turn_rad < self.still_rad, f"the tool turned from {before} to {after}"

    def test_states_are_new_finite_and_within_the_joint_limits(self, driver: Arm) -> None:
        stamps = []
        with _opened(driver):
            for _ in range(10):
                state = self._wait(driver.read)
                awaits_urdf = not (len(state.pose) or driver.kinematic_model())  # which gives it its limits
                limits = (
                    [(-math.inf, math.inf)] * len(state.joint) if awaits_urdf else driver.joint_limits_rad
                )
                joints = len(limits)
                assert joints, "joint must have each joint's position"
                sizes = {"joint": joints, "joint_vel": joints}
                sizes |= {"pose": 6, "pose_vel": 6} if len(state.pose) else {}
                for name, size in (sizes | {"wrench": 6} if driver.has_wrench else sizes).items():
                    values = getattr(state, name)
                    assert len(values) == size and np.isfinite(values).all(), (
                        f"{name} must be {size} finite numbers"
                    )
                for angle, (low, high) in zip(state.joint, limits, strict=True):
                    assert low <= angle <= high, f"a joint at {angle} is outside {low} to {high}"
                assert driver.singularity_margin(state.joint) >= 0, "singularity_margin must be 0 or more"
                if model := driver.kinematic_model():
                    assert len(model.joint_names) == joints, "joint_names must name each joint"
                    assert min(model.singularities(state.joint).values(), default=0) >= 0, (
                        "angles are 0 or more"
                    )
                    solved = model.inverse(model.forward(state.joint), state.joint)
                    assert solved and np.allclose(solved, state.joint, atol=1e-5), "inverse must undo forward"
                assert state.stop is None or state.stop.strip(), "stop must be None or a reason"
                _check_extras(driver, state.extras)
                stamps.append(state.device_ns)
            _check_returns_at_once(driver.read, "read()")
        _check_clock(stamps)

    def test_taking_and_giving_up_control_never_moves_it(self, driver: Arm) -> None:
        with _opened(driver):
            first = self._wait(driver.read)
            pose, joint = tuple(first.pose), tuple(first.holding or first.joint)
            first = ArmState(pose, joint=tuple(first.joint))  # a driver may use its arrays again
            holds = {"pose": partial(driver.servo, pose), "joint": partial(driver.servo_joint, joint)}
            assert pose or "pose" not in driver.action_spaces, "an arm that takes poses must report its own"
            driver.release()
            for hold in [holds[action] for action in driver.action_spaces] * 2:
                self._hold_briefly(driver, hold, hold.func.__name__, partial(self._check_still, first))
            driver.release()

    def test_a_gripper_is_known_in_advance_and_reads_without_activation(self, driver: Arm) -> None:
        announced = driver.gripper() is not None
        with _opened(driver):
            gripper = driver.gripper()
            assert (gripper is not None) == announced, "gripper() must be known from the options alone"
            if gripper is not None:
                try:
                    gripper.open()
                    assert 0 <= gripper.read() <= 1, "a gripper's position runs from 0 to 1"
                finally:
                    gripper.close()


class ActuatorContract(_MovingContract):
    """The checks that every `Actuator` must pass."""

    still = 0.01  # how far a part that is told to keep still may stray, in its own units

    def test_states_are_new_finite_and_as_its_parts_declare(self, driver: Actuator) -> None:
        space, declared, stamps = actuator_space(driver), list(driver.parts()), []
        with _opened(driver):
            assert list(driver.parts()) == declared, "parts() must be known from the options alone"
            for _ in range(10):
                state = self._wait(driver.read)
                assert set(state.values) == {part.name for part in declared}, "values must have every part"
                for part in space.parts:
                    values = state.values[part.name]
                    assert np.shape(values) == (part.width,) and np.isfinite(values).all(), (
                        f"{part.name} must be {part.width} finite numbers"
                    )
                    assert not (fault := part.fault(values)), fault
                for each in declared:
                    for angle, (low, high) in zip(state.values[each.name], each.limits_rad, strict=False):
                        assert low - 0.1 <= angle <= high + 0.1, f"{angle} is outside {low} to {high} rad"
                assert state.stop is None or state.stop.strip(), "stop must be None or a reason"
                _check_extras(driver, state.extras)
                stamps.append(state.device_ns)
            _check_returns_at_once(driver.read, "read()")
        _check_clock(stamps)

    def test_taking_and_giving_up_control_never_moves_it(self, driver: Actuator) -> None:
        def check_still(state: Any) -> None:
            for name, target in held.items():
                is_still = np.allclose(state.values[name], target, rtol=0, atol=self.still)
                assert is_still, f"{name} went from {target} to {state.values[name]}"

        with _opened(driver):
            first = self._wait(driver.read).values
            held = {part.name: tuple(part.held(first[part.name])) for part in actuator_space(driver).parts}
            driver.release()
            for _ in range(2):
                self._hold_briefly(driver, partial(driver.servo, held), "servo", check_still)
            driver.release()


class SensorContract(_DriverContract):
    """The checks that every `Sensor` must pass."""

    def test_samples_are_new_finite_and_as_declared(self, driver: Sensor) -> None:
        extras, stamps = {extra.name: extra for extra in driver.extras()}, []
        assert extras, "a sensor must declare at least one array in extras()"
        with _opened(driver):
            for _ in range(10):
                sample = self._wait(lambda: driver.read(0.1))
                _check_extras(
                    driver, {name: np.ravel(value).tolist() for name, value in sample.values.items()}
                )
                # This refuses a wrong shape, and values that do not fit the dtype.
                pack(sample.values, extras)
                stamps.append(sample.device_ns)
        _check_clock(stamps)

    def test_read_keeps_to_its_timeout_and_never_repeats(self, driver: Sensor) -> None:
        with _opened(driver):
            self._wait(lambda: driver.read(0.1))
            _check_returns_at_once(lambda: driver.read(0), "read(0)")
            drained = any(driver.read(0) is None for _ in range(100_000))
            assert drained, "read(0) never ran out of samples: is the last one being repeated?"


class _SteadyInputContract(_DriverContract):
    def test_read_keeps_to_its_timeout_and_never_repeats(self, driver: InputDriver) -> None:
        with _opened(driver):
            self._wait(lambda: driver.read(0.1))
            start, count = time.monotonic(), 0
            while count < 2000 and time.monotonic() - start < 0.2:
                count += driver.read(0) is not None
            assert count < 2000, "read(0) gives over 10,000 reports a second: is the last one being repeated?"
            assert time.monotonic() - start < 2.0, "read() must return after its timeout"


class LeaderContract(_SteadyInputContract):
    """The checks that every `Leader` must pass."""

    def test_reports_keep_coming_and_are_well_formed(self, driver: Leader) -> None:
        with _opened(driver):
            reports = [self._wait(lambda: driver.read(0.1)) for _ in range(10)]
        assert len({(len(each.joint), each.gripper is None) for each in reports}) == 1, (
            "reports differ in form"
        )
        for report in reports:
            assert len(report.joint) and np.isfinite(report.joint).all(), "joint must be finite numbers"
            assert np.abs(report.joint).max() <= 4 * math.tau, f"joint is in radians, not {report.joint}"
            assert report.gripper is None or 0 <= report.gripper <= 1, "a gripper runs from 0 to 1"
            _check_buttons(report.buttons)
        _check_clock([report.device_ns for report in reports])


class TrackerContract(_SteadyInputContract):
    """The checks that every `Tracker` must pass. Keep it where it is tracked."""

    def test_reports_keep_coming_and_are_well_formed(self, driver: Tracker) -> None:
        def tracked() -> Any:
            report = driver.read(0.1)
            return report if report and report.pose is not None else None

        with _opened(driver):
            reports = [self._wait(tracked) for _ in range(10)]
        assert len({each.gripper is None for each in reports}) == 1, "reports differ in form"
        for report in reports:
            assert np.isfinite(report.pose).all(), "pose must be finite numbers, or None"
            assert report.gripper is None or 0 <= report.gripper <= 1, "a gripper runs from 0 to 1"
            assert not (fault := TrackerLink.fault_of(TrackerLink.reading_of(report))), f"it {fault}"
            _check_buttons(report.buttons)
        _check_clock([report.device_ns for report in reports])


class TeleopContract(_DriverContract):
    """The checks that every `Teleop` must pass."""

    def provoke(self, driver: Teleop) -> bool:
        """Override to make the open device send a report, and return True. Else it may stay silent."""
        return False

    def test_reports_are_well_formed(self, driver: Teleop) -> None:
        with _opened(driver):
            reports: list[TeleopReport | None] = []
            if self.provoke(driver):
                reports.append(self._wait(lambda: driver.read(0.1)))
            reports += [driver.read(0.01) for _ in range(5)]
        for report in filter(None, reports):
            assert len(report.axes) == 6, "a report has 6 axes"
            assert all(-1 <= axis <= 1 for axis in report.axes), f"axes run from -1 to 1, not {report.axes}"
            assert driver.has_axes or not any(report.axes), "has_axes is False, but an axis is deflected"
            _check_buttons(report.buttons)

    def test_read_keeps_to_its_timeout_and_never_repeats(self, driver: Teleop) -> None:
        with _opened(driver):
            if self.provoke(driver):
                self._wait(lambda: driver.read(0.1))
            _check_returns_at_once(lambda: driver.read(0), "read(0)")
            drained = any(driver.read(0) is None for _ in range(10_000))
            assert drained, "read(0) never ran out of reports: is the last one being repeated?"
            start = time.monotonic()
            driver.read(0.01)
            assert time.monotonic() - start < 2.0, "read() must return after its timeout"
