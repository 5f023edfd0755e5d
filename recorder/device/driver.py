"""The driver interfaces: a driver is only the device. Time, transport, gating and restarts are ours."""

import importlib
import math
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import msgspec

from recorder.device.targets import PartOrder
from recorder.model.chain import Chain, chain_of
from recorder.model.kinematics import Kinematics
from recorder.model.robot import IDENTITY, Robot
from recorder.model.tracing import traced
from recorder.pose import compose
from recorder.pose.columns import rotation_places, usual_interpolation
from recorder.schema.errors import UserError


class DeviceError(UserError):
    """The device is absent or has failed. Its process exits at once and is restarted with back-off."""


class SetupError(DeviceError):
    """Trying again cannot help: a library is missing, or the device cannot do what the rig asks."""


def import_library(module: str, *, extra: str, system_package: str | None = None) -> Any:
    """Import a vendor library, or raise a SetupError that says what to install."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise SetupError(
            f"{error.name} is not installed.",
            fix=f"In the robot-recorder checkout, run: {sys.executable} -m pip install '.[{extra}]'",
        ) from error
    except (ImportError, OSError) as error:
        fix = f"Run: sudo apt install {system_package}" if system_package else "Reinstall it."
        raise SetupError(f"{module} cannot load ({error}).", fix=fix) from error


class Options(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, frozen=True):
    """A driver's keys in the rig file. Raise ValueError in `__post_init__` to refuse a combination."""


class CameraOptions(Options, kw_only=True, frozen=True):
    width: Annotated[int, msgspec.Meta(ge=8, le=8192)] = 640
    height: Annotated[int, msgspec.Meta(ge=8, le=8192)] = 480
    fps: Annotated[int, msgspec.Meta(ge=1, le=300)] = 30
    depth: bool = False


class ArmOptions(Options, kw_only=True, frozen=True):
    rate_hz: Annotated[int, msgspec.Meta(ge=20, le=1000)] = 500


class ActuatorOptions(Options, kw_only=True, frozen=True):
    rate_hz: Annotated[int, msgspec.Meta(ge=20, le=1000)] = 100


class SensorOptions(Options, kw_only=True, frozen=True):
    rate_hz: Annotated[float, msgspec.Meta(ge=0.5, le=2000)] = 100


@dataclass(frozen=True)
class Context:
    """Where a driver stands in the rig."""

    name: str
    runtime_dir: Path  # private to this daemon; files in it outlast a driver's restart
    started_ns: int = 0  # when the daemon started, on the monotonic clock; the same after a restart
    arm: str | None = None  # what an input device drives, or the arm that carries a camera or a gripper
    arms: tuple[str, ...] = ()  # every arm, in the rig's order
    index: int = 0  # position among the rig's devices of the same kind
    base_poses: tuple[Sequence[float] | None, ...] = ()  # where each of `arms` stands, if that is known
    robot: Robot | None = None  # an arm's description, if the rig gives it a `urdf`


@dataclass(frozen=True)
class Extra:
    """An array that a device reports with each sample. It is stored as `<device>_<name>`."""

    name: str
    shape: tuple[int, ...] = (1,)
    dtype: str = "float64"
    units: str = ""
    # How a step between two samples is filled. By default floats go by their columns, and the rest are held.
    interpolation: Literal["linear", "hold", "pose", "quaternion"] | None = None
    columns: tuple[str, ...] = ()  # a name for each number, for plots and exports
    is_clock: bool = False  # one time a sample, which is kept exact and is given to no policy

    def __post_init__(self) -> None:
        # Read from the name, so that an arm's process need not import numpy.
        is_float = bool(re.search(r"float|double|single|half|^[<>=]?[efd]\d*$", str(self.dtype)))
        allowed = ("linear", "hold", "pose", "quaternion") if is_float else ("hold",)
        if self.interpolation not in (None, *allowed):
            raise SetupError(f"the interpolation of {self.name}, a {self.dtype}, is {' or '.join(allowed)}.")
        how = self.interpolation or (
            usual_interpolation(self.columns, str(self.units)) if is_float else "hold"
        )
        if how in ("pose", "quaternion") and not rotation_places(self.shape, self.columns, how):
            raise SetupError(
                f"{self.name} has no rotation to interpolate as a {how}. A pose is rows of x y z and a "
                "rotation vector, and a quaternion is rows of four. Otherwise name the columns rx ry rz, or "
                "qx qy qz qw."
            )
        object.__setattr__(self, "interpolation", how)


@dataclass(frozen=True)
class Part:
    """Some of an actuator's numbers, which move together. Their state is stored as `<device>_<name>`."""

    name: str
    kind: str  # "joints" in radians, "velocity", or "gripper" from 0 (open) to 1 (closed)
    columns: Sequence[str] = ()  # a name for each number; a gripper's is the part's own
    units: Sequence[str] = ()  # for a velocity: "m/s" or "rad/s" for each column
    limits_rad: Sequence[tuple[float, float]] = ()  # for joints: the range of each


@dataclass(slots=True)
class CameraFrame:
    """One exposure. The arrays need stay valid only until the next `read`."""

    rgb: Any  # (height, width, 3) uint8
    number: int  # the device's frame counter; gaps count as drops
    device_ns: int | None = None  # mid-exposure on the device's own clock, if it has one
    clock_domain: str = ""  # changes when `device_ns` starts to mean something else
    depth: Any = None  # (height, width) uint16
    extras: Mapping[str, Sequence[float]] = field(default_factory=dict)  # flattened
    # Its stamp: mid-exposure on the clock of `time.monotonic_ns`, if the driver knows that. Never the time
    # at which the driver got the frame. Without it, the rig must state the camera's `latency_s`.
    host_ns: int | None = None


@dataclass(slots=True)
class ArmState:
    """One controller packet, in SI units and the arm's base frame."""

    # The tool's position and rotation vector. Left out, they and their velocity come from the joints.
    pose: Sequence[float] = ()
    pose_vel: Sequence[float] = ()
    joint: Sequence[float] = ()
    joint_vel: Sequence[float] = ()
    wrench: Sequence[float] = ()  # the force and torque on the tool; none if `has_wrench` is False
    device_ns: int | None = None
    stop: str | None = None  # why the robot cannot move, and what the operator does about it
    extras: Mapping[str, Sequence[float]] = field(default_factory=dict)
    # A joint target that the arm still holds from before. The next `enable` goes on from there, since an
    # arm that sags would drop a little if it were given the joints that it has sagged to.
    holding: Sequence[float] = ()
    # When it was measured, on the clock of `time.monotonic_ns`. A `latency_s` in the rig overrules it.
    host_ns: int | None = None
    number: int | None = None  # the device's counter, for a driver that has `read_all`; gaps count as losses


@dataclass(slots=True)
class ActuatorState:
    """What an actuator measures at one instant."""

    values: Mapping[str, Sequence[float]]  # for each part, by its name and in the units of its targets
    device_ns: int | None = None
    stop: str | None = None  # why it cannot move, and what the operator does about it
    extras: Mapping[str, Sequence[float]] = field(default_factory=dict)


@dataclass(slots=True)
class SensorSample:
    """A sensor's arrays at one instant. They need stay valid only until the next `read`."""

    values: Mapping[str, Any]  # for each name in `extras()`: an array of its shape, or a flat sequence
    device_ns: int | None = None  # when it was measured, on the device's own clock if it has one
    number: int | None = None  # the device's sample counter if it has one; gaps count as losses
    # When it was measured, on the clock of `time.monotonic_ns`. A `latency_s` in the rig overrules it.
    host_ns: int | None = None


@dataclass(frozen=True, slots=True)
class TeleopReport:
    """The whole state of an input device after one report from it."""

    # x away from the operator, y to their left, z up, then right-handed turns about those; each -1 to 1
    axes: Sequence[float] = (0.0,) * 6
    buttons: frozenset[str] = frozenset()  # lower-case names of those held


@dataclass(frozen=True, slots=True)
class LeaderReport:
    """One good reading of every joint of a leader arm."""

    joint: Sequence[float]  # absolute angles in radians, as the follower counts them; whole turns may differ
    gripper: float | None = None  # the trigger, from 0 (open) to 1 (closed)
    buttons: frozenset[str] = frozenset()  # lower-case names of those held
    device_ns: int | None = None


@dataclass(frozen=True, slots=True)
class TrackerReport:
    """Where a tracker is, in a frame of its own that has z up and x away from the operator."""

    # A position in metres and a rotation vector. None lets go of the clutch: give that while the device still
    # answers but has lost its tracking, and once when it has been recentred.
    pose: Sequence[float] | None
    gripper: float | None = None  # the trigger, from 0 (open) to 1 (closed)
    buttons: frozenset[str] = frozenset()  # lower-case names of those held; the tool follows during "clutch"
    device_ns: int | None = None


@dataclass(frozen=True)
class Found:
    """A connected device, as `recorder init` writes it into a rig file."""

    description: str
    options: dict[str, Any] = field(default_factory=dict)  # its keys in the rig file
    problem: str = ""  # why this user cannot use it yet
    position_m: tuple[float, ...] | None = None  # of an arm's tool, in its base frame
    fix: str = ""  # for the problem


@dataclass(frozen=True)
class Finding:
    """The result of one of `recorder doctor`'s checks."""

    check: str
    status: Literal["ok", "warn", "fail", "skip"]
    text: str
    fix: str = ""  # needed with "fail"


class Driver(ABC):
    """Common to every kind. The constructor must not touch the device or import its library."""

    options_type: ClassVar[type[Options]] = Options
    simulated: ClassVar[bool] = False

    def __init__(self, options: Any, context: Context) -> None:
        self.options = options
        self.context = context

    @abstractmethod
    def open(self) -> dict[str, Any]:
        """Connect without moving anything. Return JSON facts to store with each episode, such as a serial."""

    @abstractmethod
    def close(self) -> None:
        """Let go of the device. Safe before `open`, and twice."""

    def extras(self) -> Sequence[Extra]:
        """The further numbers in each sample. Known from the options alone."""
        return ()

    def detail(self) -> dict[str, Any]:
        """Live JSON facts for `recorder status`. Must not block."""
        return {}

    def live_findings(self) -> Sequence[Finding]:
        """What the operator should be warned of now. An episode stores those seen in it. Must not block."""
        return ()

    @classmethod
    def discover(cls, host: str | None) -> Sequence[Found]:
        """The connected devices. Change nothing, and contact no address but `host`, which the user named.

        Raise SetupError if a library is missing.
        """
        return ()

    def diagnose(self) -> Sequence[Finding]:
        """Checks that only this driver knows. Called while open and never engaged. Change nothing."""
        return ()

    def calibrate(self, ask: Callable[[str, Callable[[], object]], None]) -> dict[str, Any]:
        """Guide the operator through this device's calibration, and return the rig keys that it found.

        It is called in place of `open`, and `close` follows. `ask(text, poll)` shows an instruction, and
        calls `poll` over and over until the operator has carried it out.
        """
        raise SetupError(f"{self.context.name} has nothing to calibrate.")


class Camera(Driver):
    """A device that gives colour frames, and perhaps depth."""

    options_type: ClassVar[type[Options]] = CameraOptions
    # False if `host_ns` is a later point on a frame's way, such as its first packet. A `latency_s` that was
    # measured up to the frames' arrival then overrules the stamps.
    stamps_exposure: ClassVar[bool] = True

    @abstractmethod
    def read(self, timeout_s: float) -> CameraFrame | None:
        """Return the next new frame as soon as it arrives, or None after the timeout."""

    def has_noise(self) -> bool:
        """False if two frames may rightly be identical, as in a video file. Else that means frozen."""
        return True


class Gripper(ABC):
    """Positions run from 0 (open) to 1 (closed). Called from a thread of its own, so it may block."""

    rate_hz: float = 50  # lower it if `read` cannot be called this often

    @abstractmethod
    def open(self) -> Any:
        """Connect, without moving."""

    def moves_to_activate(self) -> bool:
        """Whether `activate` would move the fingers now. If so, `enable` asks the operator first."""
        return False

    @abstractmethod
    def activate(self) -> None:
        """Make ready to move. Called on `enable` only, since some grippers move to calibrate."""

    @abstractmethod
    def read(self) -> float:
        """The measured position."""

    def readings(self) -> Sequence[tuple[int, float]] | None:
        """For one that times its own positions: those since the last call, each after its `monotonic_ns`."""
        return None

    @abstractmethod
    def move(self, position: float) -> None:
        """Start towards a position, without waiting for it."""

    @abstractmethod
    def close(self) -> None:
        """Disconnect, without moving."""


class GripperDriver(Gripper, Driver):
    """A gripper that is a driver of its own, so that any arm can carry it. It runs in that arm's process."""


class MovingDriver(Driver):
    """What arms and actuators share. The motion gate stands before every target that one is given."""

    @abstractmethod
    def read(self) -> Any:
        """The newest state, or None if there is none since the last call. Must not block."""

    def read_all(self) -> Sequence[Any]:
        """Every state since the last call, for a driver that has a queue of them. Must not block."""
        return () if (state := self.read()) is None else (state,)

    @abstractmethod
    def engage(self) -> None:
        """Take control without moving, and arm the controller's watchdog. May block for seconds.

        A DeviceError here refuses the `enable` and leaves the process running.
        """

    @abstractmethod
    def release(self) -> None:
        """Stop now and give up control. Safe when not engaged."""

    def safety_defaults(self) -> Mapping[str, Any]:
        """Keys of the `safety` table whose usual defaults do not suit this device. The rig's own keys win."""
        return {}

    def controller_settings(self) -> dict[str, Any]:
        """Present JSON settings that change what an action does, such as the tool. Must not block.

        Each episode stores them, with a warning if they differ from earlier ones. So round any noise away.
        """
        return {}


class Actuator(MovingDriver):
    """Something that moves and is not an arm, such as a hand or a mobile base."""

    options_type: ClassVar[type[Options]] = ActuatorOptions

    @abstractmethod
    def parts(self) -> Sequence[Part]:
        """Known from the options alone. At most one is a gripper."""

    @abstractmethod
    def read(self) -> ActuatorState | None:
        """The newest state, or None if there is none since the last call. Must not block."""

    @abstractmethod
    def servo(self, targets: Mapping[str, Sequence[float]]) -> None:
        """Follow each part's target. Called once a period while engaged, moving or not. Must not block."""


class Arm(MovingDriver):
    """An arm that reports its state, and follows tool poses, joint angles or both.

    The attributes are known from the options alone, though the values of the limits may change at `engage`.
    """

    options_type: ClassVar[type[Options]] = ArmOptions
    joint_limits_rad: Sequence[tuple[float, float]] = ((-2 * math.pi, 2 * math.pi),) * 6  # one for each joint
    # "pose" needs `servo`, and "joint" needs `servo_joint` and kinematics. A driver that has only the second
    # method need not say so.
    action_spaces: Sequence[str] = ("pose",)
    has_wrench: bool = True
    has_velocity: bool = True  # False if `joint_vel` is only an estimate for the gate, which is not stored
    only_listens: bool = False  # another program drives it, and `orders` gives that program's targets
    carried_gripper: GripperDriver | None = (
        None  # the one that the rig's `carries` names; the recorder sets it
    )
    sag_rad: float = 0.0  # how far from its target a joint may rest under an ordinary load
    knows_model: bool = True  # False while `kinematic_model` is only a guess; other arms then stand still

    def __init__(self, options: Any, context: Context) -> None:
        super().__init__(options, context)
        if context.robot and self.joint_limits_rad is Arm.joint_limits_rad:
            self.joint_limits_rad = context.robot.joint_limits
        takes_only_joints = type(self).servo is Arm.servo and type(self).servo_joint is not Arm.servo_joint
        if takes_only_joints and self.action_spaces is Arm.action_spaces:
            self.action_spaces = ("joint",)

    @abstractmethod
    def read(self) -> ArmState | None:
        """The newest state, or None if there is none since the last call. Must not block."""

    def servo(self, pose: Sequence[float]) -> None:
        """Follow this tool pose. Called once a period while engaged, moving or not. Must not block."""
        raise SetupError('its driver has no `servo`, though its action_spaces list "pose".')

    def servo_joint(self, joint: Sequence[float]) -> None:
        """Follow these joint angles. Called in place of `servo` if the rig's action is "joint"."""
        raise SetupError('its driver has no `servo_joint`, though its action_spaces list "joint".')

    def listen(self, action: str, base_link: str | None) -> None:
        """Tells an arm that only listens of the rig's keys that give its targets their form."""

    def orders(self) -> Sequence[PartOrder]:
        """The targets that it has heard since the last call, with their times on the monotonic clock."""
        return ()

    def kinematic_model(self) -> Kinematics | None:
        """With one, the gate limits joint speeds, and stops short of singularities and joint limits.

        It may change at `engage`. With None, it only slows down, as `singularity_margin` says.
        """
        return chain_of(self.context.robot) if self.context.robot else None

    def controller_settings(self) -> dict[str, Any]:
        """A urdf's name and tool, so that a policy or a replay notices when the rig has another."""
        if not (robot := self.context.robot):
            return {}
        path = robot.path_to(robot.tool_link)
        wrist = max(at for at, link in enumerate(path) if link.kind != "fixed")
        tool = reduce(compose, (link.origin for link in path[wrist + 1 :]), tuple[float, ...](IDENTITY))
        return {"model": robot.name, "tool": [round(value, 6) for value in tool]}

    def singularity_margin(self, joint: Sequence[float]) -> float:
        """0 at a singularity, rising to 1 or more where full speed is fine."""
        return 1.0

    def gripper(self) -> Gripper | None:
        """The arm's gripper, unopened. Whether there is one is known from the options alone."""
        return None


def robot_of(arm: Arm) -> Robot | None:
    """The rig's description of it, or else its driver's, which may change at `engage`."""
    if arm.context.robot or not (kinematics := arm.kinematic_model()):
        return arm.context.robot
    return kinematics.robot if isinstance(kinematics, Chain) else traced(kinematics, arm.joint_limits_rad)


def joint_limits_of(arm: Arm) -> list[tuple[float, float]]:
    """What both its driver and any urdf allow."""
    own, robot = arm.joint_limits_rad, arm.context.robot
    pairs = zip(own, robot.joint_limits if robot else own, strict=True)
    return [(float(max(a[0], b[0])), float(min(a[1], b[1]))) for a, b in pairs]


def joint_units(arm: Arm) -> tuple[str, ...]:
    if robot := arm.context.robot:
        return robot.joint_units
    return ("rad",) * len(arm.joint_limits_rad)


def gripper_of(arm: Arm) -> Gripper | None:
    return arm.carried_gripper or arm.gripper()


class Sensor(Driver):
    """A device that gives typed arrays at a steady rate, such as a force sensor or a tactile grid."""

    options_type: ClassVar[type[Options]] = SensorOptions

    @abstractmethod
    def extras(self) -> Sequence[Extra]:
        """The arrays in each sample. They are known from the options alone."""

    @abstractmethod
    def read(self, timeout_s: float) -> SensorSample | None:
        """The oldest unread sample as soon as it arrives, or None after the timeout.

        Give a sample every period, even if nothing has changed: silence counts as a lost device.
        """


class InputDriver(Driver):
    """A device with which a person steers. The source of goals of its kind says what its reports mean."""

    input_kind: ClassVar[str]
    usual_buttons: Mapping[str, str] = {}  # the action of each that the rig's `buttons` leave out
    headset_hand: str | None = None  # "left" or "right", for a controller of the headset that we serve

    @abstractmethod
    def read(self, timeout_s: float) -> Any:
        """A new report, which has `buttons`, as soon as there is one. None after the timeout."""


class Teleop(InputDriver):
    """A device that the operator holds or presses."""

    input_kind = "teleop"
    has_axes: ClassVar[bool] = True  # False for pedals and button boxes

    @abstractmethod
    def read(self, timeout_s: float) -> TeleopReport | None:
        """The oldest unread report, or None after the timeout (which may be 0).

        A deflected device must keep reporting: silence then counts as lost input. Never repeat a report.
        """


class Tracker(InputDriver):
    """A device that knows its own pose, such as a VR controller. While it is gripped, the tool follows it."""

    input_kind = "tracker"

    @abstractmethod
    def read(self, timeout_s: float) -> TrackerReport | None:
        """A new report as soon as there is one, or None after the timeout.

        Report at a steady rate, moving or not: silence brakes the arm. Never repeat or guess a pose.
        """


class Leader(InputDriver):
    """A small copy of an arm or a hand, which the operator moves."""

    input_kind = "leader"

    @abstractmethod
    def read(self, timeout_s: float) -> LeaderReport | None:
        """A new reading as soon as there is one. None if the read failed, or after the timeout.

        Report at a steady rate, moving or not: silence counts as lost input. Never repeat old angles, and
        never fill in for a joint that did not answer.
        """
