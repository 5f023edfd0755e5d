"""One driver's process. The daemon's supervisor starts it."""

import contextlib
import gc
import os
import signal
import traceback
from functools import partial
from typing import Any

import msgspec

from recorder.bus.sockets import Publisher, device_address
from recorder.device.driver import (
    Arm,
    Camera,
    DeviceError,
    Driver,
    InputDriver,
    MovingDriver,
    Sensor,
    SetupError,
    Teleop,
)
from recorder.device.process.lifeline import (
    BLOCKING_CALL_S,
    FAILED,
    MISCONFIGURED,
    Lifeline,
    say_last_words,
)
from recorder.device.settings import CameraSettings, Launch, Settings, TrackerSettings
from recorder.motion.sources import input_kinds
from recorder.schema.episodes.handheld import is_handheld


def _serve(driver: Driver, launch: Launch) -> None:
    outlet: dict[str, Any] = {"queue_packets": 2000, "bulky": isinstance(driver, Sensor)}
    # Only the loop that is needed gets imported: an arm's process stays free of OpenCV.
    if isinstance(driver, Camera):
        from recorder.device.process.camera_loop import outlet_for, run_camera

        settings = msgspec.convert(launch.settings, CameraSettings)
        loop, outlet = partial(run_camera, driver, settings), outlet_for(driver, settings)
    elif isinstance(driver, Arm) and driver.only_listens:
        from recorder.device.process.listening_loop import run_listener

        loop = partial(run_listener, driver, launch)
    elif isinstance(driver, MovingDriver):
        os.environ.setdefault("MUJOCO_GL", "disable")  # it only measures, so it need not look for a display
        from recorder.device.process.servo_loop import run_servo

        loop = partial(run_servo, driver, launch)
    elif isinstance(driver, Sensor):
        from recorder.device.process.sensor_loop import run_sensor

        loop = partial(run_sensor, driver, msgspec.convert(launch.settings, Settings))
    elif isinstance(driver, Teleop):
        from recorder.device.process.input_loop import run_input

        loop = partial(run_input, driver, launch.inputs[launch.name].mapping)
    elif isinstance(driver, InputDriver):
        from recorder.device.handheld import HandheldStates
        from recorder.device.process.input_loop import run_steady_input

        source = input_kinds()[driver.input_kind]
        handheld = None
        if is_handheld(launch.settings):
            handheld = HandheldStates(launch.name, msgspec.convert(launch.settings, TrackerSettings))
        mapping = launch.inputs[launch.name].mapping
        loop = partial(run_steady_input, driver, source, mapping, handheld=handheld)
    publisher = Publisher(driver.context.runtime_dir, device_address(launch.name), **outlet)
    lifeline = Lifeline(driver, publisher)
    signal.alarm(BLOCKING_CALL_S + 5)
    lifeline.info = driver.open()
    gc.freeze()  # keeps collections short, and so the loops on time
    lifeline.stop_on_signals()
    loop(lifeline)


def run_driver(launch: Launch) -> None:
    driver, code = None, 0
    try:
        _serve(driver := launch.driver(), launch)
    except Exception as error:
        code = MISCONFIGURED if isinstance(error, SetupError) else FAILED
        with contextlib.suppress(OSError):
            if not isinstance(error, DeviceError):
                traceback.print_exc()
        say_last_words(error)
    signal.alarm(2)
    with contextlib.suppress(Exception):
        if driver is not None:
            driver.close()
    with contextlib.suppress(Exception):
        if isinstance(driver, Arm) and driver.carried_gripper:
            driver.carried_gripper.close()
    os._exit(code)  # vendor destructors hang or crash once their device has gone
