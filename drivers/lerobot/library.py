"""Make a LeRobot device from its type and its options, and connect it with no prompt."""

import contextlib
import dataclasses
import difflib
import importlib
import io
import pkgutil
import sys
from collections.abc import Iterator, Mapping
from functools import partial
from importlib import metadata
from typing import Any, NamedTuple

from recorder.device import DeviceError, SetupError

from .link import in_words
from .options import JointOptions
from .servos import Servos

_OLDEST = (0, 7)


class Family(NamedTuple):
    package: str
    config: str
    flag: str  # of LeRobot's commands


ROBOTS = Family("lerobot.robots", "RobotConfig", "robot")
LEADERS = Family("lerobot.teleoperators", "TeleoperatorConfig", "teleop")
CAMERAS = Family("lerobot.cameras", "CameraConfig", "camera")


def version() -> str:
    fix = (
        "Install 'lerobot[serial-motors]' and robot-recorder in an environment of Python 3.12, and give "
        "this device that `python`."
    )
    try:
        found = metadata.version("lerobot")
    except metadata.PackageNotFoundError as error:
        raise SetupError(f"LeRobot is not installed for {sys.executable}.", fix=fix) from error
    if tuple(map(int, found.split(".")[:2])) < _OLDEST:
        raise SetupError(f"LeRobot {found} is older than {_OLDEST[0]}.{_OLDEST[1]}.", fix=fix)
    return found


def _config_class(family: Family, name: str) -> Any:
    """A type is known once its module is imported. That is slow, so the likeliest modules go first."""
    package = importlib.import_module(family.package)
    choices = getattr(package, family.config).get_known_choices
    own = [each.name for each in pkgutil.iter_modules(package.__path__) if each.ispkg]
    loads = [
        partial(importlib.import_module, f"{family.package}.{module}")
        for module in difflib.get_close_matches(name, own, len(own), 0)
    ]
    loads.insert(1, importlib.import_module("lerobot.utils.import_utils").register_third_party_plugins)
    for load in loads:
        with contextlib.suppress(ImportError):  # another type's library
            load()
        if name in choices():
            return choices()[name]
    raise SetupError(
        f"LeRobot has no {family.flag} of the type `{name}`, but only {', '.join(sorted(choices()))}.",
        fix=f"Correct `type`, or install its plug-in for {sys.executable}.",
    )


@contextlib.contextmanager
def unattended(error_type: type[DeviceError], what: str, fix: str) -> Iterator[None]:
    """Whatever LeRobot raises becomes one of our errors, and a prompt gets no answer."""
    terminal, sys.stdin = sys.stdin, io.StringIO()
    try:
        yield
    except DeviceError:
        raise
    except EOFError as error:
        fix = "Set it up with `lerobot-calibrate` first, or give it a `config` with which it asks nothing."
        raise SetupError(f"{what}, as it asked a question.", fix=fix) from error
    except ImportError as error:
        raise SetupError(f"{what}: {in_words(error)}.", fix=f"Install that for {sys.executable}.") from error
    except Exception as error:
        raise error_type(f"{what}: {in_words(error)}.", fix=fix) from error
    finally:
        sys.stdin = terminal


def make(family: Family, name: str, keys: Mapping[str, Any]) -> Any:
    version()
    with unattended(SetupError, f"LeRobot cannot make a {name}", "Correct its `config`."):
        fields = [field.name for field in dataclasses.fields(_config_class(family, name)) if field.init]
        if unknown := keys.keys() - {*fields}:
            raise SetupError(
                f"{name} has no option `{min(unknown)}`, but only {', '.join(fields)}.",
                fix="Correct its `config`.",
            )
        package = importlib.import_module(family.package)
        keys = {"type": name, **keys} | ({"cameras": {}} if "cameras" in fields else {})
        config = importlib.import_module("draccus").decode(getattr(package, family.config), keys)
        if family is CAMERAS:
            return package.make_cameras_from_configs({name: config})[name]
        return (
            package.make_robot_from_config if family is ROBOTS else package.make_teleoperator_from_config
        )(config)


class Jointed:
    """A robot or a leader. Its `disconnect` is never called, since that drops most arms and parks others."""

    def __init__(self, family: Family, options: JointOptions) -> None:
        self._family, self._options = family, options
        self.device = make(family, options.type, options.config)
        self.device.disconnect = self.close  # its destructor would call it
        bus = getattr(self.device, "bus", None)
        is_serial = isinstance(bus, importlib.import_module("lerobot.motors").SerialMotorsBus)
        self.servos = Servos(bus, options.gripper_name) if is_serial else None

    def connect(self) -> None:
        """A robot's servos are only read. A leader's are set up, once they are known to be a leader's."""
        device, servos = self.device, self.servos
        with unattended(
            DeviceError, f"{self._options.type} did not connect", "Check its cable and `config`."
        ):
            if servos and self._family is LEADERS:
                servos.bus.connect()
                self._require_calibration(servos.bus)
                if stiff := servos.joints_with_torque(True):
                    raise DeviceError(
                        f"Its {stiff[0]} is stiff, and would go limp as it connects.",
                        fix="If it is the follower, correct the port. Otherwise switch it off and on.",
                    )
                self.close()
            with servos.read_only() if servos and self._family is ROBOTS else contextlib.nullcontext():
                device.connect(calibrate=False)
            self._require_calibration(device)

    def _require_calibration(self, calibrated: Any) -> None:
        if not calibrated.is_calibrated:
            keys = {"type": self._options.type} | self._options.config
            flags = " ".join(
                f"--{self._family.flag}.{key}={keys[key]}"
                for key in ("type", "port", "id", "calibration_dir")
                if key in keys
            )
            raise SetupError(
                f"It is not calibrated as {self.device.calibration_fpath} says, or there is no such file.",
                fix=f"Check its `port` and `id`, or run `lerobot-calibrate {flags}`.",
            )

    def facts(self) -> dict[str, Any]:
        calibration = {
            name: dataclasses.asdict(each)
            for name, each in getattr(self.device, "calibration", {}).items()
            if dataclasses.is_dataclass(each) and not isinstance(each, type)
        }
        return {"model": self._options.type, "lerobot_version": version(), "calibration": calibration}

    def close(self) -> None:
        if self.servos:
            self.servos.bus.disconnect(disable_torque=False)
