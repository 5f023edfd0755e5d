"""The rig file: which devices there are, and where their episodes go. See docs/rig.md."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any, get_args

import msgspec

from recorder.archive.objects import archive_location
from recorder.device.description import DriverDescription, device_kinds
from recorder.device.framing import Framing
from recorder.device.settings import InputKeys, Launch
from recorder.model.robot import Robot
from recorder.motion.buttons import ARM_ACTIONS
from recorder.motion.gates.actuator import parts_steered
from recorder.motion.sources import input_kinds
from recorder.rig import text
from recorder.rig.actuators import actuator_settings
from recorder.rig.arms import arm_settings, urdf_robot
from recorder.rig.bases import base_poses, check_apart
from recorder.rig.cameras import check_cable, mounted
from recorder.rig.describing import Describer, interpreter
from recorder.rig.handheld import check_driving, handheld_settings
from recorder.rig.headset import HeadsetSettings, check_buttons, check_hands
from recorder.rig.inputs import driven_by, steered_parts
from recorder.rig.obstacles import read_obstacles
from recorder.rig.text import RigError, as_table, convert, keys_of, known_keys, nearest
from recorder.rig.units import check_units
from recorder.schema.action_space import ActionSpace, arm_space
from recorder.schema.cameras import SyncRole
from recorder.schema.episodes.labels import StageNames
from recorder.schema.limits import Obstacle, Positive
from recorder.store import DatasetError

_MAX_DEVICES = 64
_TABLES = ("dataset", "devices", "obstacles", "console", "headset", "sync")


class DatasetSettings(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, frozen=True):
    path: str = ""
    rate_hz: Annotated[float, msgspec.Meta(ge=0.5, le=500)] = 30
    reference: str | None = None
    task: str = ""
    operator: str = ""
    stages: StageNames = []
    goal: Annotated[int, msgspec.Meta(ge=1)] | None = None
    checkpoint_s: Annotated[float, msgspec.Meta(ge=0.05, le=60)] = 0.5
    reward_wait_s: Annotated[float, msgspec.Meta(ge=0, le=10)] = 0.4
    chunk_bytes: Annotated[int, msgspec.Meta(ge=64, le=2**26)] | None = None
    chunk_steps: dict[str, Annotated[int, msgspec.Meta(ge=1, le=2**20)]] = {}
    max_episode_s: Positive = 900.0
    min_free_gb: Annotated[float, msgspec.Meta(ge=0)] = 1.0
    max_writer_lag_s: Annotated[float, msgspec.Meta(gt=0, le=60)] = 60.0


class ConsoleSettings(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, frozen=True):
    enabled: bool = True
    host: str = "127.0.0.1"
    port: Annotated[int, msgspec.Meta(ge=0, le=65535)] | None = None
    token: str | None = None


class SyncSettings(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, frozen=True):
    to: str
    max_mb_per_s: Annotated[float, msgspec.Meta(ge=0.1, le=100_000)] = 20.0


@dataclass(frozen=True)
class Device:
    """One `[devices.NAME]` table, checked."""

    name: str
    settings: Any
    description: DriverDescription
    python: Path | None = None  # the interpreter that runs its driver, if that is not ours
    mapping: Any = None  # an input device's further keys
    arm: str | None = None  # what an input device drives, or what carries a camera
    takes_keyboard: bool = False
    urdf: Robot | None = None  # what an arm's `urdf` describes

    @property
    def kind(self) -> str:
        return self.description.kind

    @property
    def moves(self) -> bool:
        """Whether it is an arm or an actuator that we drive, and so has a motion gate."""
        return self.kind in ("arm", "actuator") and not self.description.only_listens

    @property
    def is_handheld(self) -> bool:
        """Whether it is a tracker on a gripper that a person carries, whose own motion is recorded."""
        return self.kind == "tracker" and self.settings.fingertips is not None

    @property
    def has_tool(self) -> bool:
        """Whether it records a motion, which the cameras' frames must be timed against."""
        return self.kind == "arm" or self.is_handheld

    @property
    def has_home(self) -> bool:
        """An arm always should have one, and says so if it has none."""
        parts = self.description.parts.parts
        tables = (self.settings.safety.get(part.name, {}) for part in parts)
        return self.kind == "arm" or any(table.get("home_joint_rad") for table in tables)

    @cached_property
    def options(self) -> Any:
        """The driver's keys as attributes. Their values are plain data."""
        return SimpleNamespace(**self.description.options)

    @property
    def stored_size(self) -> tuple[int, int]:
        """A camera's, as (width, height)."""
        return Framing.of(self.settings, self.options).size

    @property
    def sync(self) -> str | None:
        """A camera's part on the trigger cable. It is a key of those drivers that have one."""
        role = getattr(self.options, "sync", None)
        return role if self.kind == "camera" and role in get_args(SyncRole) else None

    @property
    def steers(self) -> bool:
        return self.description.steers

    @property
    def action_space(self) -> ActionSpace:
        if self.is_handheld:
            return arm_space(self.name, gripper=bool(self.settings.gripper_width_m))
        described = self.description
        return described.action_spaces[self.settings.action] if self.kind == "arm" else described.parts

    @property
    def commands_arm(self) -> bool:
        """Whether an input device can move or stop an arm. A pedal that only starts episodes cannot."""
        actions = set(self.mapping.buttons.values()) if self.mapping else set()
        return self.steers or bool(actions & (ARM_ACTIONS | {"disable"}))

    @property
    def has_gripper(self) -> bool:
        return self.description.gripper_rate_hz is not None

    def launch(self, **place: Any) -> Launch:
        """With no place in a running rig, it is enough for a driver that works alone."""
        settings = msgspec.to_builtins(self.settings)
        options = self.description.options
        return Launch(name=self.name, settings=settings, options=options, robot=self.urdf, **place)


@dataclass(frozen=True)
class Rig:
    """A whole rig file, checked, with every default filled in."""

    file: Path
    dataset: DatasetSettings
    devices: dict[str, Device]
    console: ConsoleSettings
    sync: SyncSettings | None = None
    obstacles: dict[str, Obstacle] = field(default_factory=dict)
    headset: HeadsetSettings = field(default_factory=HeadsetSettings)

    @property
    def hands(self) -> dict[str, Device]:
        """The headset's controllers, by side."""
        return {side: d for d in self.devices.values() if (side := d.description.headset_hand)}

    def of_kind(self, kind: str) -> list[Device]:
        return [device for device in self.devices.values() if device.kind == kind]

    @cached_property
    def movers(self) -> list[Device]:
        return [device for device in self.devices.values() if device.moves]

    @property
    def masters(self) -> dict[str, str]:
        """By follower, the camera whose trigger it obeys."""
        cameras = self.of_kind("camera")
        return {
            f.name: m.name for m in cameras if m.sync == "master" for f in cameras if f.sync == "follower"
        }

    def launch(self, device: Device, folder: Path, started_ns: int) -> Launch:
        """What a process needs to run this device's driver."""
        inputs = (d for d in self.devices.values() if d.mapping is not None)
        return device.launch(
            runtime_dir=str(folder),
            started_ns=started_ns,
            index=self.of_kind(device.kind).index(device),
            arm=device.arm,
            arms=tuple(arm.name for arm in self.of_kind("arm")),
            base_poses=tuple(arm.settings.base_pose for arm in self.of_kind("arm")),
            obstacles=self.obstacles,
            inputs={
                d.name: InputKeys(d.kind, _plain(d.mapping), d.description.simulated)
                for d in inputs
                if d is device or (d.arm == device.name and d.commands_arm)
            },
            takes_keyboard=device.takes_keyboard,
        )

    def resolved(self) -> dict[str, Any]:
        """The rig with every default filled in, as each episode stores it: without console or archive."""
        devices = {
            d.name: _plain(d.settings) | _plain(d.description.options) | _plain(d.mapping or {})
            for d in self.devices.values()
        }
        obstacles = {"obstacles": _plain(self.obstacles)} if self.obstacles else {}
        return {"dataset": _plain(self.dataset), "devices": devices} | obstacles


def _plain(value: Any) -> dict[str, Any]:
    return msgspec.json.decode(msgspec.json.encode(value))


# From a device's name and table. None leaves the device out.
DeviceReader = Callable[[str, dict[str, Any]], Device | None]


def load_rig(file: Path, dataset: Path | None = None, read_device: DeviceReader | None = None) -> Rig:
    """Read and check a rig file. `dataset` replaces its dataset path, and `read_device` the drivers."""
    try:
        tables = known_keys(text.parse(text.read_text(file)), "", _TABLES)
        with Describer() as describer:
            devices = _devices(tables.get("devices"), read_device or partial(_device, file, describer))
        console = convert(tables.get("console", {}), ConsoleSettings, "console")
        sync = _sync(tables["sync"], file) if "sync" in tables else None
        arms = {name: (d.settings, d.description) for name, d in devices.items() if d.kind == "arm"}
        check_apart(arms)
        obstacles = read_obstacles(tables.get("obstacles", {}), arms)
        settings = _dataset(tables.get("dataset", {}), devices, file, dataset)
        headset = convert(tables.get("headset", {}), HeadsetSettings, "headset")
        return Rig(file, settings, devices, console, sync, obstacles, headset)
    except RigError as error:
        raise RigError(f"{file}: {error.what}", fix=error.fix) from error


def _devices(tables: Any, read_device: DeviceReader) -> dict[str, Device]:
    if not tables or not isinstance(tables, dict):
        raise RigError('devices: expected at least one, as in [devices.camera_0] with driver = "realsense".')
    if len(tables) > _MAX_DEVICES:
        raise RigError(f"devices: {len(tables)} are listed, but the limit is {_MAX_DEVICES}.")
    devices = {}
    for name, table in tables.items():
        where = f"devices.{name}"
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,39}", name):
            raise RigError(f"{where}: a name is a letter, then up to 39 letters, digits, _ or -. Rename it.")
        if device := read_device(name, as_table(table, where)):
            devices[name] = _framed(device) if device.kind == "camera" else device
    arms = [device.name for device in devices.values() if device.kind == "arm"]
    obedient = {arm for arm in arms if devices[arm].description.stands_where_told}
    for arm, pose in base_poses({arm: devices[arm].settings.base_pose for arm in arms}, obedient).items():
        settings = msgspec.structs.replace(devices[arm].settings, base_pose=pose)
        devices[arm] = replace(devices[arm], settings=settings)
    check_hands({name: device.description for name, device in devices.items()})
    _connect_inputs(devices)
    handheld = _settle_trackers(devices)
    cameras = [device for device in devices.values() if device.kind == "camera"]
    check_cable({each.name: (each.sync, each.options.fps) for each in cameras if each.sync})
    for camera in (camera for camera in cameras if camera.settings.mount is not None):
        settings = mounted(camera.settings, arms, handheld, f"devices.{camera.name}")
        devices[camera.name] = replace(camera, settings=settings, arm=settings.mount)
    return devices


def _settle_trackers(devices: dict[str, Device]) -> list[str]:
    """Returns the names of the handheld grippers."""
    has_body = any(device.kind in ("arm", "actuator") for device in devices.values())
    trackers = [device for device in devices.values() if device.kind == "tracker"]
    for tracker in trackers:
        where, simulated = f"devices.{tracker.name}", tracker.description.simulated
        if has_body:
            check_driving(tracker.settings, where)
        else:
            settings = handheld_settings(tracker.settings, tracker.mapping, where, simulated=simulated)
            devices[tracker.name] = replace(tracker, settings=settings)
    return [] if has_body else [tracker.name for tracker in trackers]


def _connect_inputs(devices: dict[str, Device]) -> None:
    movers = {name: device.description for name, device in devices.items() if device.moves}
    heard = [name for name, device in devices.items() if device.description.only_listens]
    if heard and (ours := [name for name in devices if name in movers or devices[name].commands_arm]):
        raise RigError(
            f"devices.{ours[0]}: cannot move or stop anything beside {heard[0]}, which another program "
            f"drives and no stop of ours would reach. Remove it, or let the recorder drive {heard[0]} too."
        )
    steered: dict[str, str] = {}
    for name, device in devices.items():
        if device.mapping is None:
            continue
        actions = set(device.mapping.buttons.values())
        arm = driven_by(name, device.settings.arm, movers, actions, steers=device.steers)
        form = input_kinds()[device.kind].form
        for part in steered_parts(name, form, arm, movers[arm]) if arm and device.steers else ():
            if steered.setdefault(part, name) != name:
                raise RigError(
                    f"devices.{name}.arm: {steered[part]} already drives {part}. "
                    "Remove one of the two, or give it another `arm`."
                )
        devices[name] = replace(device, arm=arm)
    if all(each.simulated for each in movers.values()):
        arms = (name for name in movers if movers[name].kind == "arm")
        bases = (name for name in movers if parts_steered(movers[name].parts, "twist"))
        for name in [*arms, *bases][:1]:
            devices[name] = replace(devices[name], takes_keyboard=True)


def _device(file: Path, describer: Describer, name: str, table: dict[str, Any]) -> Device:
    where = f"devices.{name}"
    python = interpreter(table, file, where)
    urdf = urdf_robot(table, file, where)
    description = describer.describe(name, table, python, urdf)
    kind = device_kinds()[description.kind]

    def keys_for(struct: Any) -> dict[str, Any]:
        check_units(own := {key: table[key] for key in table if key in keys_of(struct)}, where)
        return own

    if description.kind == "arm":
        settings: Any = arm_settings(keys_for(kind.settings), description, where)
    elif description.kind == "actuator":
        settings = actuator_settings(keys_for(kind.settings), description, where)
    else:
        settings = convert(keys_for(kind.settings), kind.settings, where)
    mapping: Any = convert(keys_for(kind.mapping), kind.mapping, where) if kind.mapping else None
    if mapping and description.usual_buttons:  # so that giving one button an action does not remove the stop
        buttons = {"buttons": description.usual_buttons | mapping.buttons}
        mapping = convert(keys_for(kind.mapping) | buttons, type(mapping), where)
    if mapping and description.headset_hand:
        check_buttons(mapping.buttons, where)
    return Device(name, settings, description, python, mapping, urdf=urdf)


def _framed(camera: Device) -> Device:
    try:
        Framing.of(camera.settings, camera.options)
    except ValueError as error:
        raise RigError(f"devices.{camera.name}.{error}") from None
    return camera


def _sync(table: Any, file: Path) -> SyncSettings:
    settings = convert(table, SyncSettings, "sync")
    is_folder = settings.to.strip() and "://" not in settings.to
    try:
        to = archive_location(file.parent / Path(settings.to).expanduser() if is_folder else settings.to)
    except (DatasetError, RuntimeError) as error:
        raise RigError(f"sync.to: {error}") from error
    return msgspec.structs.replace(settings, to=to)


def _dataset(table: Any, devices: dict[str, Device], file: Path, path: Path | None) -> DatasetSettings:
    settings = convert(table, DatasetSettings, "dataset")
    if path is None and (not settings.path.strip() or "\0" in settings.path):
        raise RigError('dataset.path: expected a folder, as in path = "~/data/pick-cube". Or pass --dataset.')
    try:
        path = path.expanduser() if path else file.parent / Path(settings.path).expanduser()
    except RuntimeError as error:
        raise RigError(
            f"dataset.path: no such home folder in {path or settings.path}. Start with ~/."
        ) from error
    cameras = [device for device in devices.values() if device.kind == "camera"]
    reference, rate_hz = settings.reference, settings.rate_hz
    if reference is None and cameras:
        reference = min(cameras, key=lambda camera: camera.settings.optional).name
    if reference is not None:
        if reference not in (names := [camera.name for camera in cameras]):
            raise RigError(
                f"dataset.reference: the rig has no camera `{reference}`. {nearest(reference, names)}"
            )
        fps = devices[reference].options.fps
        rate_hz = rate_hz if "rate_hz" in table else fps
        if rate_hz > fps or abs(fps / rate_hz - round(fps / rate_hz)) > 1e-9:
            choices = ", ".join(str(fps // n) for n in range(1, fps + 1) if fps % n == 0)
            raise RigError(
                f"dataset.rate_hz: {rate_hz:g} does not divide the {fps} fps of {reference}, whose exposures "
                f"time the steps. Use one of {choices}, or change devices.{reference}.fps."
            )
    return msgspec.structs.replace(settings, path=str(path.absolute()), reference=reference, rate_hz=rate_hz)
