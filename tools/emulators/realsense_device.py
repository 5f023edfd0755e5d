"""librealsense's software device, fed as the bench's files say. Runs in the driver's process."""

import atexit
import itertools
import json
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyrealsense2 as rs

from .pictures import colour_image, depth_image
from .realsense import MODES, clock_us, reset_times_ns

REQUEST_S, REPLY_S = 0.0002, 0.0008  # the two legs of a question to the firmware; both are guesses
FIRST_FRAME_S, REBOOT_NS = 0.1, 500_000_000
_SYNC_MODES = {"D415": 2, "D435": 260, "D455": 260}  # the highest of each
_COLOUR_FOLLOWS = {"D415": 2, "D455": 3}
_PULSES_LAST_NS = 500_000_000
_uids = itertools.count(1)


class SoftwareCamera:
    def __init__(self, path: Path, context: Any) -> None:
        self.path = path
        self.stopped = threading.Event()
        state = self.first_state = json.loads(path.read_text())
        self.resets = len(reset_times_ns(path))
        self.device = rs.software_device()
        self.device.register_info(rs.camera_info.name, f"Intel RealSense {state['model']}")
        self.device.register_info(rs.camera_info.serial_number, state["serial"])
        if state["usb"]:
            self.device.register_info(rs.camera_info.usb_type_descriptor, state["usb"])
        single = state["model"] == "D405"
        self.depth_units = 0.0001 if single else 0.001
        self.depth = self.device.add_sensor("Stereo Module")
        self.colour = self.depth if single else self.device.add_sensor("RGB Camera")
        self.sensors = [self.depth] if single else [self.depth, self.colour]
        self.depth.add_read_only_option(rs.option.depth_units, self.depth_units)
        self._add_options(single)
        shift = rs.extrinsics()
        shift.rotation, shift.translation = [1, 0, 0, 0, 1, 0, 0, 0, 1], [state["baseline_m"], 0, 0]
        self.profiles = {}
        for mode in MODES:
            depth = self._add_stream(self.depth, rs.stream.depth, rs.format.z16, 2, mode)
            colour = self._add_stream(self.colour, rs.stream.color, rs.format.rgb8, 3, mode)
            depth.register_extrinsics_to(colour, shift)
            self.profiles[mode] = depth, colour
        self.device.add_to(context)
        self.thread = threading.Thread(target=self._feed, daemon=True)
        self.thread.start()

    def _add_options(self, single: bool) -> None:
        ranges = {
            "exposure": (1, 165000, 33000) if single else (1, 10000, 156),  # 1 us and 100 us units
            "gain": (0, 128, 64),
            "white_balance": (2800, 6500, 4600),
            "enable_auto_exposure": (0, 1, 1),
            "enable_auto_white_balance": (0, 1, 1),
        } | ({} if single else {"auto_exposure_priority": (0, 1, 1)})
        options = [(self.colour, name, values) for name, values in ranges.items()]
        if highest := _SYNC_MODES.get(self.first_state["model"]):
            options.append((self.depth, "inter_cam_sync_mode", (0, highest, 0)))
        for sensor, name, (low, high, default) in options + [
            (s, "global_time_enabled", (0, 1, 1)) for s in self.sensors
        ]:
            limits = rs.option_range()
            limits.min, limits.max, limits.default, limits.step = low, high, default, 1
            sensor.add_option(getattr(rs.option, name), limits, True)

    def become_new_object(self) -> None:
        """Global time is kept by the library's object and not by the camera, and a pipeline makes its own."""
        for sensor in self.sensors:
            sensor.set_option(rs.option.global_time_enabled, 1)

    def _add_stream(self, sensor: Any, kind: Any, pixel_format: Any, bpp: int, mode: tuple) -> Any:
        lens, stream = rs.intrinsics(), rs.video_stream()
        lens.width, lens.height = stream.width, stream.height = mode[:2]
        lens.fx = lens.fy = float(lens.width)
        lens.ppx, lens.ppy, lens.model = lens.width / 2, lens.height / 2, rs.distortion.none
        if kind == rs.stream.color:  # with equal lenses, rounding in `rs.align` leaves stray holes
            lens.ppx, lens.ppy = lens.ppx + 0.25, lens.ppy + 0.25
        stream.type, stream.index, stream.uid, stream.fps = kind, 0, next(_uids), mode[2]
        stream.bpp, stream.fmt, stream.intrinsics = bpp, pixel_format, lens
        return sensor.add_video_stream(stream, mode == (640, 480, 30)).as_video_stream_profile()

    def _sync_mode(self) -> int:
        """The trigger is the depth sensor's, and does nothing unless that is streaming."""
        option = rs.option.inter_cam_sync_mode
        is_on = self.depth.supports(option) and self.depth.get_active_streams()
        return int(self.depth.get_option(option)) if is_on else 0

    def _use_cable(self, readout_ns: int, fps: int, state: dict) -> int:
        """How far the master's nearest pulse is from this readout. With no pulses a follower runs freely."""
        cable, mode, period_ns = self.path.with_name("trigger"), self._sync_mode(), 10**9 // fps
        if mode == 1:
            self.path.with_suffix(".pulse").write_text(str(readout_ns))
            self.path.with_suffix(".pulse").replace(cable)
        if mode not in (2, 3) or state.get("cable_cut") or not cable.exists():
            return 0
        ahead_ns = int(cable.read_text()) - readout_ns
        return (ahead_ns + period_ns // 2) % period_ns - period_ns // 2 if -ahead_ns < _PULSES_LAST_NS else 0

    def _feed(self) -> None:
        started_ns, delay_ns = self.first_state["started_ns"], round(self.first_state["delay_s"] * 1e9)
        slot = picture = skipped = 0
        while not self.stopped.is_set():
            active = [p for p in self.colour.get_active_streams() if p.stream_type() == rs.stream.color]
            if not active:
                self.stopped.wait(0.02)
                continue
            if not slot:
                self.stopped.wait(FIRST_FRAME_S)
                if self._sync_mode() == 1:  # each start of a master gives the pulses a new phase
                    started_ns += time.monotonic_ns() % 30_000_000
            video = active[0].as_video_stream_profile()
            width, height, fps = mode = video.width(), video.height(), video.fps()
            # Like a camera, keep exposing through a short stall of the host, and deliver late.
            current = (time.monotonic_ns() - started_ns - delay_ns) * fps // 10**9
            slot = slot + 1 if slot and current - slot < fps // 4 else current + 1
            readout_ns = started_ns + slot * 10**9 // fps
            if self.stopped.wait(max(0, readout_ns + delay_ns - time.monotonic_ns()) / 1e9):
                return
            try:
                state = json.loads(self.path.read_text())
            except FileNotFoundError:
                return
            if state.get("unplugs") != self.first_state.get("unplugs"):
                return
            if len(reset_times_ns(self.path)) > self.resets:
                return
            skipped += bool(slot % state["every"])
            if state["frozen"] or state.get("wedged_until_reset", 0) > self.resets or slot % state["every"]:
                continue
            number = slot - skipped
            picture = picture if state["repeat"] and picture else number
            exposure_ns = readout_ns - state["exposure_us"] * 500
            with self.path.with_suffix(".frames").open("a") as log:
                log.write(f"{number} {picture} {exposure_ns} {time.monotonic_ns()}\n")
            depth, colour = self.profiles[mode]
            wanted = any(p.stream_type() == rs.stream.depth for p in self.depth.get_active_streams())
            pull_ns = self._use_cable(readout_ns, fps, state)
            if self._sync_mode() == (state["colour_mode"] or _COLOUR_FOLLOWS.get(state["model"])):
                started_ns, pull_ns = started_ns + pull_ns, 0
            if wanted and not state["depth_frozen"]:
                pixels = depth_image(picture, width, height)
                self._send(self.depth, depth, pixels, number, readout_ns + pull_ns, state)
            self._send(self.colour, colour, colour_image(picture, width, height), number, readout_ns, state)

    def _send(self, sensor: Any, profile: Any, pixels: Any, number: int, at_ns: int, state: dict) -> None:
        readout_us = clock_us(state, at_ns)
        if state["domain"] != "system_time":  # the library subtracts in 64 bits, so this does not wrap
            middle_us = readout_us - state["exposure_us"] // 2
            sensor.set_metadata(rs.frame_metadata_value.sensor_timestamp, middle_us)
            sensor.set_metadata(rs.frame_metadata_value.frame_timestamp, readout_us)
        frame = rs.software_video_frame()
        frame.pixels, frame.stride, frame.bpp = pixels, pixels.strides[0], pixels.strides[1]
        domain = state["domain"]
        if domain == "hardware_clock" and sensor.get_option(rs.option.global_time_enabled):
            domain = "global_time"
        frame.timestamp = readout_us / 1000 if domain == "hardware_clock" else time.time() * 1000
        frame.domain = getattr(rs.timestamp_domain, domain)
        frame.frame_number, frame.profile, frame.depth_units = number, profile, self.depth_units
        sensor.on_video_frame(frame)


def attach(folder: Path) -> Callable[[], None]:
    """Give each new `rs.context` the cameras that are plugged in. Returns the way to undo that."""
    real_context, real_start, real_reset = rs.context, rs.pipeline.start, rs.device.hardware_reset
    real_time = rs.device.get_device_time_ms
    cameras: list[SoftwareCamera] = []
    kept = []

    def context(*settings: Any) -> Any:
        made = real_context(*settings)
        # A context holds a software device only weakly.
        made.set_devices_changed_callback(lambda change: kept.append(change.get_new_devices()))
        for path in sorted(folder.glob("realsense-*.json")):
            rebooting = any(time.monotonic_ns() - at_ns < REBOOT_NS for at_ns in reset_times_ns(path))
            if json.loads(path.read_text())["plugged"] and not rebooting:
                cameras.append(SoftwareCamera(path, made))
        return made

    def start(pipeline: Any, *arguments: Any) -> Any:
        profile = real_start(pipeline, *arguments)
        for camera in cameras:
            if camera.first_state["serial"] == profile.get_device().get_info(rs.camera_info.serial_number):
                camera.become_new_object()
        return profile

    def hardware_reset(device: Any) -> None:
        with (folder / f"realsense-{device.get_info(rs.camera_info.serial_number)}.resets").open("a") as log:
            log.write(f"{time.monotonic_ns()}\n")

    def get_device_time_ms(device: Any) -> float:
        path = folder / f"realsense-{device.get_info(rs.camera_info.serial_number)}.json"
        time.sleep(REQUEST_S)
        at_ns, state = time.monotonic_ns(), json.loads(path.read_text())
        if not state["plugged"]:
            raise RuntimeError("No such device")
        time.sleep(REPLY_S)
        return clock_us(state, at_ns) / 1000

    def detach() -> None:
        rs.device.get_device_time_ms = real_time
        rs.context, rs.pipeline.start, rs.device.hardware_reset = real_context, real_start, real_reset
        for camera in cameras:
            camera.stopped.set()
            camera.thread.join(2)
        cameras.clear()
        kept.clear()

    rs.context, rs.pipeline.start, rs.device.hardware_reset = context, start, hardware_reset
    rs.device.get_device_time_ms = get_device_time_ms
    atexit.register(detach)
    return detach
