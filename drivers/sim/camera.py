"""A simulated camera: exposures on its own clock, delivered late and in order."""

import math
import time
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

from msgspec import Meta

from recorder.device import Camera, CameraFrame, CameraOptions, Context, Extra
from recorder.pose import compose, invert
from recorder.schema.cameras import SyncRole
from recorder.schema.limits import Pose

from .clock import DeviceClock, sleep_until
from .faults import Faults
from .options import SimOptions
from .trigger import Cable
from .world.handheld import carried
from .world.scene import SceneReader

_QUEUE_FRAMES = 16
_TRUTH_WIDTH = 64 * 8
_ON_THE_GRIPPER = (0.0, 0.06, -0.05, 0.15, 0.0, 0.0)
_SETTLE_NS = 4_000_000  # by then the arm has written the scene on both sides of the exposure


class CameraSimOptions(SimOptions, kw_only=True, frozen=True):
    fault_kinds: ClassVar[tuple[str, ...]] = (*SimOptions.fault_kinds, "clock_jump", "black", "bump", "cable")

    pose: Pose | None = None
    distortion: Annotated[tuple[Annotated[float, Meta(ge=-1, le=1)], ...], Meta(max_length=5)] = ()
    noise_levels: Annotated[float, Meta(ge=1, le=40)] | None = None
    states_intrinsics: bool = True  # a webcam does not

    def __post_init__(self) -> None:
        super().__post_init__()
        if not math.isfinite(sum(self.pose or ()) + sum(sum(fault.by) for fault in self.faults)):
            raise ValueError("a pose must be finite numbers")


class SimCameraOptions(CameraOptions, kw_only=True, frozen=True):
    sim: CameraSimOptions = CameraSimOptions()
    sync: SyncRole | None = None

    def __post_init__(self) -> None:
        if self.sim.truth and self.width < _TRUTH_WIDTH:
            raise ValueError(f"sim.truth needs a width of at least {_TRUTH_WIDTH}, not {self.width}")


class SimCamera(Camera):
    options_type = SimCameraOptions
    simulated = True
    options: SimCameraOptions
    _frame: CameraFrame | None  # drawn, and not yet arrived

    def __init__(self, options: SimCameraOptions, context: Context) -> None:
        super().__init__(options, context)
        self._scenes = [SceneReader(context, arm) for arm in context.arms]
        self._faults = Faults(options.sim.faults, context)
        self._cable, self._is_driving = Cable(context), False

    def open(self) -> dict[str, Any]:
        # OpenCV is slow to import, and reading a rig file needs none.
        from .world.render import Optics, Renderer

        options, context = self.options, self.context
        self._faults.poll(time.monotonic_ns())
        size = (options.width, options.height)
        sim, carrier = options.sim, context.arms.index(context.arm) if context.arm in context.arms else None
        optics = Optics(sim.pose, carrier, sim.distortion, sim.noise_levels)
        self._renderer = Renderer(
            size, context.index, len(context.arms), options.depth, sim.seed, optics, context.base_poses
        )
        self._renderer.draw([scene.latest() for scene in self._scenes])  # the first drawing is the slowest
        self._clock = DeviceClock(options.sim, context, options.fps, time.monotonic_ns())
        self._tick = self._number = -1
        self._lead_ns = 4_000_000
        self._images: tuple[Any, Any] | None = None
        self._true_pose: Sequence[float] = ()
        self._next_exposure()
        if options.sync == "master":
            self._cable.drive(self._clock)
            self._is_driving = True
        facts: dict[str, Any] = {"model": "simulated camera"}
        if sim.states_intrinsics:
            facts["intrinsics"] = self._renderer.view.intrinsics()
        return facts | {"depth_scale_m": 0.001} if options.depth else facts

    def close(self) -> None:
        for scene in self._scenes:
            scene.close()
        if self._is_driving:
            self._cable.let_go()
            self._is_driving = False

    def extras(self) -> Sequence[Extra]:
        return [Extra("true_pose", (6,))] if self.options.sim.truth and self.options.sim.pose else []

    def read(self, timeout_s: float) -> CameraFrame | None:
        deadline_ns = time.monotonic_ns() + round(timeout_s * 1e9)
        while True:
            self._faults.poll(time.monotonic_ns())
            if self._frame is None:
                self._overflow()
                # Early enough that drawing adds nothing to the delay, even with a delay of zero.
                draw_ns = min(self._exposure_ns + _SETTLE_NS, self._arrival_ns - self._lead_ns)
                sleep_until(min(draw_ns, deadline_ns))
                if time.monotonic_ns() < draw_ns:
                    return None
                self._faults.poll(time.monotonic_ns())
                self._number += not self._faults.skips(self._tick)
                if self._faults.loses(self._tick):
                    self._next_exposure()
                    continue
                self._frame = self._expose()
            sleep_until(min(self._arrival_ns, deadline_ns), precisely=True)
            if time.monotonic_ns() < self._arrival_ns:
                return None
            frame = self._frame
            self._next_exposure()
            return frame

    def exposure_s(self, image: Any) -> float | None:
        """The true time that `sim.truth` draws along an image's top edge. `recorder demo` asks for it."""
        from .world.render import Renderer

        return Renderer.read_stamp(image) / 1e9 if self.options.sim.truth else None

    def _next_exposure(self, ticks: int = 1) -> None:
        self._tick += ticks
        if self.options.sync == "follower":
            self._clock.follow(self._tick, None if "cable" in self._faults.active else self._cable.pulses())
        self._exposure_ns = self._clock.tick_ns(self._tick)
        self._arrival_ns = self._clock.arrival_ns(self._exposure_ns)
        self._frame = None

    def _overflow(self) -> None:
        """Lose the oldest frames if more have arrived than the queue holds."""
        arrived = self._clock.last_tick(time.monotonic_ns() - round(self.options.sim.delay_s * 1e9))
        if (excess := arrived - self._tick + 1 - _QUEUE_FRAMES) > 0:
            self._number += excess
            self._next_exposure(excess)

    def _expose(self) -> CameraFrame:
        if self._images is None or "freeze" not in self._faults.active:
            start_ns = time.thread_time_ns()
            if "black" in self._faults.active:
                self._images = self._renderer.draw_darkness()
            else:
                self._images = self._draw_scene()
            if self.options.sim.truth:
                self._renderer.stamp(self._images[0], self._exposure_ns)
            self._lead_ns = 2_000_000 + 2 * (time.thread_time_ns() - start_ns)
        device_ns = self._clock.device_ns(self._exposure_ns) + self._faults.jump_ns
        extras = {extra.name: self._true_pose or (0.0,) * 6 for extra in self.extras()}
        return CameraFrame(self._images[0], self._number, device_ns, depth=self._images[1], extras=extras)

    def _draw_scene(self) -> tuple[Any, Any]:
        renderer, scenes = self._renderer, [scene.at(self._exposure_ns) for scene in self._scenes]
        if self.context.arm and not self.context.arms:  # it goes with the first handheld gripper
            tracker, _ = carried((self._exposure_ns - self.context.started_ns) / 1e9)
            renderer.optics.pose = compose(tracker, self.options.sim.pose or _ON_THE_GRIPPER)
        renderer.optics.knock = self._faults.knock
        images = renderer.draw(scenes)
        base = renderer.base_pose(scenes, renderer.optics.carrier or 0)
        self._true_pose = compose(invert(base), renderer.view.pose)
        return images
