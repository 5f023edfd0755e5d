"""An Intel RealSense camera, through pyrealsense2."""

import contextlib
import time
from typing import Annotated, Any, Literal

from msgspec import Meta

from recorder.device import (
    Camera,
    CameraFrame,
    CameraOptions,
    Context,
    DeviceError,
    Finding,
    Found,
    SetupError,
    import_library,
)
from recorder.schema.cameras import SyncRole
from recorder_drivers import v4l
from recorder_drivers.polled_clock import PolledClock

FIRST_FRAME_S, SILENT_S = 4.0, 2.0
LEAVE_BUS_S, REJOIN_BUS_S = 1.0, 10.0  # after a reset. With two starts, all of it fits in the 25 s for `open`
QUEUE_FRAMES = 12  # of a sensor's pool of 16
NO_NETWORK = '{"dds": false}'  # else the library looks for cameras on the network
WRAP_US = 2**32  # the camera's clock wraps every 72 minutes
POLL_NS = 100_000_000  # between questions about that clock, as the library's own global time begins
OFF_BEAT_US = 3000  # a frame this far from where it was due may mean that the clock has jumped
MASTER, FOLLOWER, FULL_FOLLOWER = 1, 2, 3  # inter_cam_sync_mode. Its higher modes stop when the pulses do


class RealSenseOptions(CameraOptions, kw_only=True, frozen=True):
    serial: Annotated[str, Meta(min_length=1)]
    exposure_us: Annotated[int, Meta(ge=1)] | None = None  # None is automatic
    gain: Annotated[int, Meta(ge=0)] | None = None
    white_balance_k: Annotated[int, Meta(ge=1)] | None = None
    sync: SyncRole | None = None
    sync_mode: Literal[2, 3] | None = None  # a follower's; None is the usual one for its model

    def __post_init__(self) -> None:
        if self.exposure_us is not None and self.exposure_us * self.fps > 1e6:
            raise ValueError(f"exposure_us must be at most {10**6 // self.fps} to give {self.fps} fps")
        if self.gain is not None and self.exposure_us is None:
            raise ValueError("gain needs exposure_us too, since automatic exposure sets the gain")
        if self.sync_mode and self.sync != "follower":
            raise ValueError('sync_mode needs sync = "follower"')


def _modes(sensor: Any, stream: Any, pixel_format: Any) -> set[tuple[int, int, int]]:
    profiles = [
        profile.as_video_stream_profile()
        for profile in sensor.get_stream_profiles()
        if profile.stream_type() == stream and profile.format() == pixel_format
    ]
    return {(profile.width(), profile.height(), profile.fps()) for profile in profiles}


def _describe_modes(modes: set[tuple[int, int, int]]) -> str:
    rates: dict[str, list[str]] = {}
    for width, height, fps in sorted(modes):
        rates.setdefault(f"{width}x{height}", []).append(str(fps))
    return "; ".join(f"{size} at {', '.join(fps)} fps" for size, fps in rates.items()) or "nothing"


class RealSenseCamera(Camera):
    options_type = RealSenseOptions
    options: RealSenseOptions

    def __init__(self, options: RealSenseOptions, context: Context) -> None:
        super().__init__(options, context)
        self._pipeline: Any = None
        self._device: Any = None
        self._frames: Any = None
        self._domain = ""
        self._saw_global_time = False
        self._usb: str | None = None
        self._colour_runs_free = False

    @classmethod
    def discover(cls, host: str | None) -> list[Found]:
        rs = import_library("pyrealsense2", extra="realsense", system_package="libusb-1.0-0")
        context = rs.context(NO_NETWORK)
        devices, found = context.query_devices(), {}
        for index in range(len(devices)):
            try:
                device = devices[index]
                name, serial = map(device.get_info, (rs.camera_info.name, rs.camera_info.serial_number))
            except RuntimeError as error:
                raise DeviceError(
                    f"A RealSense does not answer ({error}).", fix=f"{v4l.ACCESS_FIX}"
                ) from error
            if "RealSense" in name:  # the library lists plain webcams too
                found[serial] = Found(name, {"serial": serial})
        # The library leaves out, without a word, a camera that this user may not open.
        if not found and any(node.is_realsense and not node.permitted for node in v4l.nodes()):
            raise DeviceError(
                "A RealSense is connected, but this user may not open it.", fix=f"{v4l.ACCESS_FIX}"
            )
        return [found[serial] for serial in sorted(found)]

    def diagnose(self) -> list[Finding]:
        if not self._usb:
            return [Finding("usb", "skip", "the camera does not report a USB type")]
        if self._usb[0] in "12":
            fix = "Use a USB 3 port and cable, with no hub, and push the plug home quickly."
            return [Finding("usb", "fail", f"connected at USB {self._usb}, not 3", fix)]
        return [Finding("usb", "ok", f"USB {self._usb}")]

    def open(self) -> dict[str, Any]:
        self._rs = import_library("pyrealsense2", extra="realsense", system_package="libusb-1.0-0")
        self._np = import_library("numpy", extra="realsense")
        try:
            info = self._start()
            if not self._first_frame_comes():
                self._reset()
                info = self._start()
                if not self._first_frame_comes():
                    self.close()
                    raise DeviceError(
                        f"RealSense {self.options.serial} sends no frames, even after a reset.",
                        fix="Replug it.",
                    )
        except RuntimeError as error:
            self.close()
            raise DeviceError(
                f"Cannot start RealSense {self.options.serial} ({error}).",
                fix="Close any other program that "
                "uses it, and check that librealsense's udev rules are installed.",
            ) from error
        self._numbers: tuple[int | None, int | None] = (None, None)
        self._last_us, self._wrapped_us = 0, 0
        self._clock, self._poll_due_ns, self._last_readout = PolledClock(WRAP_US * 1000), 0, (0, 0)
        self._give_up_s = time.monotonic() + FIRST_FRAME_S
        return info

    def _first_frame_comes(self) -> bool:
        return bool(self._queue.try_wait_for_frame(round(FIRST_FRAME_S * 1000))[0])

    def _reset(self) -> None:
        """After an unclean stop, a camera can be listed and yet send nothing until its hardware is reset."""
        self.close()
        self._find(self._rs.context(NO_NETWORK)).hardware_reset()
        time.sleep(LEAVE_BUS_S)  # the call does not wait, and until then the old camera is still listed
        deadline_s = time.monotonic() + REJOIN_BUS_S
        while time.monotonic() < deadline_s:
            with contextlib.suppress(DeviceError):  # the next start reports one that never comes back
                self._find(self._rs.context(NO_NETWORK))
                return
            time.sleep(0.25)

    def _start(self) -> dict[str, Any]:
        rs, options = self._rs, self.options
        context = rs.context(NO_NETWORK)
        device = self._find(context)
        info: dict[str, Any] = {
            key: device.get_info(field) if device.supports(field) else None
            for key, field in (
                ("serial", rs.camera_info.serial_number),
                ("model", rs.camera_info.name),
                ("firmware", rs.camera_info.firmware_version),
                ("usb", rs.camera_info.usb_type_descriptor),
            )
        }
        self._usb = info["usb"]
        config = rs.config()
        config.enable_device(options.serial)
        streams = {"colour": (rs.stream.color, rs.format.rgb8)}
        if options.depth or options.sync:  # the pulses are the depth sensor's, so it must run
            streams["depth"] = (rs.stream.depth, rs.format.z16)
        sensors = {name: self._sensor_for(device, name, *kind, info["usb"]) for name, kind in streams.items()}
        for stream, pixel_format in streams.values():
            config.enable_stream(stream, options.width, options.height, pixel_format, options.fps)
        info |= self._set_exposure(sensors["colour"], shared=self._has_depth(sensors["colour"]))
        if options.sync:
            info["sync_mode"] = self._set_sync(sensors["depth"], info["model"] or "")

        # With a queue of our own, the library never restarts the pipeline, which blocks and drops settings.
        self._queue = rs.frame_queue(QUEUE_FRAMES, keep_frames=True)
        pipeline = rs.pipeline(context)
        profile = pipeline.start(config, self._queue)
        self._pipeline = pipeline
        # The library's own mapping to the host's wall clock steps with it, and has been seen to leap. The
        # option is not kept by the camera but by a device object, and the pipeline has made a new one.
        self._device = profile.get_device()
        for sensor in self._device.query_sensors():
            self._set_if_supported(sensor, "global_time_enabled", 0)
        lens = profile.get_stream(rs.stream.color).as_video_stream_profile().get_intrinsics()
        info["intrinsics"] = {
            key: getattr(lens, key) for key in ("width", "height", "fx", "fy", "ppx", "ppy")
        }
        info["intrinsics"] |= {"model": lens.model.name, "coeffs": list(lens.coeffs)}
        if options.depth:
            self._align = rs.align(rs.stream.color)
            info["depth_scale_m"] = float(f"{sensors['depth'].get_option(rs.option.depth_units):.7g}")
        return info

    def _find(self, context: Any) -> Any:
        """Starting a pipeline on an absent camera would block for 15 s, holding the GIL."""
        field, devices, serials = self._rs.camera_info.serial_number, context.query_devices(), []
        for index in range(len(devices)):
            with contextlib.suppress(RuntimeError):  # another camera may be busy, or on its way out
                device = devices[index]
                serials.append(device.get_info(field))
                if serials[-1] == self.options.serial:
                    return device
        raise DeviceError(
            f"RealSense {self.options.serial} is not connected (found: {', '.join(serials) or 'none'}).",
            fix="Check its cable, the udev rules, and that `serial` keeps any leading zero.",
        )

    def _has_depth(self, sensor: Any) -> bool:
        return bool(_modes(sensor, self._rs.stream.depth, self._rs.format.z16))

    def _sensor_for(self, device: Any, name: str, stream: Any, pixel_format: Any, usb: str | None) -> Any:
        """Found by what it offers, since a D405 has no colour sensor."""
        options, offered = self.options, set()
        for sensor in device.query_sensors():
            offered |= _modes(sensor, stream, pixel_format)
            if (options.width, options.height, options.fps) in offered:
                return sensor
        slow = f" It is on USB {usb}: a USB 3 port and cable give more." if usb and usb[0] == "2" else ""
        raise SetupError(
            f"RealSense {options.serial} cannot give {name} at {options.width}x{options.height} and "
            f"{options.fps} fps.",
            fix=f"It can give {_describe_modes(offered)}.{slow}",
        )

    def _set_if_supported(self, sensor: Any, name: str, value: float) -> None:
        if sensor.supports(option := getattr(self._rs.option, name)):
            sensor.set_option(option, value)

    def _set_sync(self, sensor: Any, model: str) -> int:
        """Only the depth sensor has the option, and the library refuses it once that is streaming."""
        option = self._rs.option.inter_cam_sync_mode
        if not sensor.supports(option):
            fix = "Remove sync. A D405 has no trigger, and other models need firmware 5.9.15.1 or later."
            raise SetupError(f"RealSense {self.options.serial} cannot use a trigger cable.", fix=fix)
        # A D435's colour sensor is on a board of its own, which the trigger does not reach.
        highest = sensor.get_option_range(option).max
        takes_colour = "D45" in model and highest >= FULL_FOLLOWER
        self._colour_runs_free = not takes_colour and "D415" not in model
        mode = MASTER if self.options.sync == "master" else FULL_FOLLOWER if takes_colour else FOLLOWER
        if (mode := self.options.sync_mode or mode) > highest:
            raise SetupError(f"RealSense {self.options.serial} has no mode {mode}.", fix="Remove sync_mode.")
        sensor.set_option(option, mode)
        return mode

    def _set_exposure(self, sensor: Any, shared: bool) -> dict[str, Any]:
        """Settings outlive the program that made them, so the automatic ones are set too."""
        options = self.options
        self._set_if_supported(sensor, "auto_exposure_priority", 0)  # else dim light lowers the rate
        self._set_if_supported(sensor, "enable_auto_exposure", options.exposure_us is None)
        self._set_if_supported(sensor, "enable_auto_white_balance", options.white_balance_k is None)
        facts: dict[str, Any] = {
            "auto_exposure": options.exposure_us is None,
            "auto_white_balance": options.white_balance_k is None,
        }
        # A separate colour sensor counts exposure in UVC's 100 us, a depth sensor in microseconds.
        for key, name, unit in (
            ("exposure_us", "exposure", 1 if shared else 100),
            ("gain", "gain", 1),
            ("white_balance_k", "white_balance", 1),
        ):
            value, option, facts[key] = getattr(options, key), getattr(self._rs.option, name), None
            if value is not None:
                if not sensor.supports(option):
                    raise SetupError(
                        f"RealSense {options.serial} has no {name} setting.", fix=f"Remove {key}."
                    )
                limits = sensor.get_option_range(option)
                low, high, step = limits.min * unit, limits.max * unit, (limits.step or 1) * unit
                if not low <= value <= high:
                    raise SetupError(f"{key} must be from {low:g} to {high:g} on RealSense {options.serial}.")
                sensor.set_option(option, (low + (value - low) // step * step) / unit)
            if sensor.supports(option) and (value is not None or (key == "gain" and options.exposure_us)):
                facts[key] = sensor.get_option(option) * unit
        return facts

    def read(self, timeout_s: float) -> CameraFrame | None:
        deadline = time.monotonic() + timeout_s
        self._frames = None  # back to the sensor's pool
        try:
            while True:
                arrived, frames = self._queue.try_wait_for_frame(
                    max(0, round((deadline - time.monotonic()) * 1000))
                )
                if arrived and frames.is_frameset() and (frame := self._convert(frames.as_frameset())):
                    self._give_up_s = time.monotonic() + SILENT_S
                    return frame
                if not arrived or time.monotonic() >= deadline:
                    break
        except RuntimeError as error:
            raise DeviceError(f"RealSense {self.options.serial} failed ({error}).") from error
        if time.monotonic() > self._give_up_s:
            raise DeviceError(
                f"RealSense {self.options.serial} stopped sending frames.", fix="Check its cable."
            )
        return None

    def _convert(self, frames: Any) -> CameraFrame | None:
        """None unless every stream is new: the library repeats the last frame of one that has stalled."""
        colour, depth, depth_number = frames.get_color_frame(), None, None
        if not colour or colour.frame_number == self._numbers[0]:
            return None
        if self.options.depth:
            raw = frames.get_depth_frame()
            if not raw or (depth_number := raw.frame_number) == self._numbers[1]:
                return None
            comparable = raw.frame_timestamp_domain == colour.frame_timestamp_domain
            if comparable and abs(raw.timestamp - colour.timestamp) > 750 / self.options.fps:
                return None
            frames = self._align.process(frames)
            depth = self._np.asanyarray(frames.get_depth_frame().get_data())
        self._numbers, self._frames = (colour.frame_number, depth_number), frames
        self._domain = colour.frame_timestamp_domain.name
        self._saw_global_time |= self._domain == "global_time"
        rgb = self._np.asanyarray(colour.get_data())
        lead_us = self._lead_us(colour)
        device_us = self._unwrapped_us(colour) - (lead_us or 0)
        host_ns = None if lead_us is None else self._host_ns(colour, device_us)
        return CameraFrame(rgb, colour.frame_number, device_us * 1000, self._domain, depth, host_ns=host_ns)

    def _unwrapped_us(self, frame: Any) -> int:
        time_us = round(frame.timestamp * 1000)
        if self._domain != "hardware_clock":
            return time_us
        if self._last_us > time_us and (time_us - self._last_us) % WRAP_US < SILENT_S * 1e6:
            self._wrapped_us += WRAP_US
        self._last_us = time_us
        return time_us + self._wrapped_us

    def _lead_us(self, frame: Any) -> int | None:
        """From the middle of the exposure to the start of readout. None without UVC metadata."""
        fields = self._rs.frame_metadata_value.frame_timestamp, self._rs.frame_metadata_value.sensor_timestamp
        if self._domain == "system_time" or not all(map(frame.supports_frame_metadata, fields)):
            return None
        readout_us, middle_us = map(frame.get_frame_metadata, fields)
        lead_us = (readout_us - middle_us) % WRAP_US
        return lead_us if lead_us < 1e6 / self.options.fps else None

    def _host_ns(self, frame: Any, device_us: int) -> int | None:
        """The library lets us ask the camera for its time from version 2.58.4 on."""
        if self._domain != "hardware_clock" or not hasattr(self._device, "get_device_time_ms"):
            return None
        (number, readout_us), self._last_readout = self._last_readout, (frame.frame_number, self._last_us)
        due_us = readout_us + (frame.frame_number - number) * 1e6 / self.options.fps
        asked_ns = time.monotonic_ns()
        if asked_ns >= self._poll_due_ns or abs(self._last_us - due_us) > OFF_BEAT_US:
            self._poll_due_ns = asked_ns + POLL_NS
            with contextlib.suppress(RuntimeError):  # busy firmware misses a question; earlier answers last
                now_ns = round(self._device.get_device_time_ms() * 1e6)
                self._clock.add(asked_ns, now_ns, time.monotonic_ns())
        return self._clock.host_ns(device_us * 1000)

    def detail(self) -> dict[str, Any]:
        return {"clock_domain": self._domain}

    def live_findings(self) -> list[Finding]:
        findings = []
        if self._saw_global_time:
            text = "its frames came in librealsense's global_time, which can leap with the wall clock"
            findings.append(
                Finding("clock_domain", "warn", text, "Report this, with your version of pyrealsense2.")
            )
        if self._colour_runs_free:
            text = "on this model the trigger cable times only the depth sensor, and colour runs freely"
            findings.append(Finding("sync_colour", "warn", text, "For colour too, use a D415 or a D455."))
        return findings

    def close(self) -> None:
        pipeline, self._pipeline, self._frames, self._device = self._pipeline, None, None, None
        if pipeline is not None:
            with contextlib.suppress(RuntimeError):  # the camera may be gone
                pipeline.stop()
