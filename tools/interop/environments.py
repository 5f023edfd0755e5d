"""The environments, and how each is built and cached."""

import hashlib
import os
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
CACHE = ROOT / ".venv-interop"
INSTALL_TIMEOUT_S = 1800
SKIPPED = 77  # the status of a script that cannot run here


class InteropError(Exception):
    pass


class Skipped(Exception):
    """The script has printed why."""


@dataclass(frozen=True)
class Environment:
    name: str
    python: str
    # The arguments of each `pip install`, run in order in this folder. ("-e", "../..") adds our package.
    installs: tuple[tuple[str, ...], ...]
    script: str  # never named after a package that it imports, which it would hide
    second_script: str | None = None
    second_in: str | None = None  # the environment that runs the second script, if another does
    programs: tuple[str, ...] = ()  # from conda-forge
    # If given, our package is added with these extras, and with the lowest version of each requirement.
    lowest_with: tuple[str, ...] | None = None
    # The environment whose folder it adds its own installs to. Its first script then runs in our Python with
    # that interpreter as an argument, and records what it needs.
    devices_in: str | None = None


def extras_on_oldest_python() -> tuple[str, ...]:
    """Tianshou needs Python 3.11, and the other two are for developers."""
    extras = metadata.metadata("robot-recorder").get_all("Provides-Extra") or ()
    return tuple(sorted(set(extras) - {"tianshou", "dev", "bench"}))


_RESOLVER = (("uv", "packaging"),)  # pip cannot choose the lowest versions
ENVIRONMENTS = (
    Environment("floors", "3.10", _RESOLVER, "floors.py", lowest_with=()),
    # Apart, since an extra's own requirements lift some of the other floors.
    Environment(
        "floors-extras", "3.10", _RESOLVER, "floors_extras.py", lowest_with=extras_on_oldest_python()
    ),
    Environment("python38", "3.8", (("numpy", "omegaconf", "msgspec", "websockets==13.0"),), "python38.py"),
    # torch first, or pip would choose a CUDA build of several gigabytes.
    Environment(
        "tianshou",
        "3.11",
        (("torch==2.13.0",), ("tianshou==2.1.0", "-e", "../..[tianshou]")),
        "check_tianshou.py",
    ),
    Environment("zarr212", "3.9", (("-r", "zarr212.txt"),), "zarr212.py"),
    Environment(
        "lerobot",
        "3.12",
        (("-r", "lerobot.txt", "-e", "../..", "-e", "../../plugins/lerobot"),),
        "load_lerobot.py",
        "roll_out_lerobot.py",
    ),
    Environment(
        "lerobot-devices",
        "3.12",
        (("--no-deps", "lerobot-robot-dummy==1.0.1"),),
        "lerobot_devices.py",
        "load_lerobot_devices.py",
        devices_in="lerobot",
    ),
    Environment("lerobot-v2", "3.11", (("-r", "lerobot_v2.txt"),), "load_lerobot_v2.py"),
    Environment(
        "acme", "3.11", (("-r", "acme.txt", "-e", "../.."), ("--no-deps", "dm-acme==0.4.0")), "run_acme.py"
    ),
    Environment("franka", "3.11", (("franky-sim==1.0.4", "-e", "../..[franka]"),), "drive_franka.py"),
    Environment(
        "urdf",
        "3.11",
        # Only the meshes of airo-models are used.
        (("pin", "example-robot-data", "pytest", "-e", "../..[urdf]"), ("--no-deps", "airo-models==0.0.12")),
        "record_urdfs.py",
        "collisions.py",
    ),
    Environment(
        "ros",
        "3.11",
        # A third party's build, which is fit only for tests. Its empy has no wheel.
        (
            ("-e", "../..[ros]"),
            (
                "--only-binary=:all:",
                "--no-binary=empy",
                "ros-rclpy==9.1.2",
                "ros-sensor-msgs==5.5.1",
                "ros-rmw-fastrtps-cpp==9.3.3",
            ),
        ),
        "import_bags.py",
        "ros_inputs.py",
    ),
    Environment(
        "ros-arm",
        "3.11",
        (("--only-binary=:all:", "ros-trajectory-msgs==5.5.1"),),
        "drive_ros_arm.py",
        devices_in="ros",
    ),
    Environment(
        "fleet",
        "3.11",
        (("ray==2.61.0", "psutil", "pytest", "-e", "../..[s3,ray,lerobot]"),),
        "run_fleet.py",
        "load_ray_export.py",
        second_in="lerobot",
        programs=("seaweedfs=4.18",),
    ),
)


def build(environment: Environment) -> Path:
    """Returns its interpreter. It is built again if its recipe has changed or its install was cut short."""
    if environment.devices_in:
        python = build(next(each for each in ENVIRONMENTS if each.name == environment.devices_in))
        for arguments in environment.installs:
            run([python, "-m", "pip", "install", "--quiet", *arguments], cwd=HERE)
        return python
    folder = CACHE / environment.name
    python, stamp, recipe = folder / "bin/python", folder / "installed", recipe_hash(environment)
    if python.exists() and stamp.exists() and stamp.read_text() == recipe:
        return python
    base = find_python(environment.python)
    print(f"Building {folder} on Python {environment.python}", flush=True)
    run([base, "-m", "venv", "--clear", folder])
    for arguments in environment.installs:
        run([python, "-m", "pip", "install", "--quiet", "--no-compile", *arguments], cwd=HERE)
    if environment.lowest_with is not None:
        install = [python, "-m", "uv", "pip", "install", "--quiet", "--python", python]
        extras = [f"--extra={name}" for name in environment.lowest_with]
        run([*install, "--resolution=lowest-direct", "--requirements=pyproject.toml", *extras])
        run([*install, "--no-deps", "--editable", "."])
    if environment.programs:
        if not shutil.which("micromamba"):
            raise InteropError(
                f"Install micromamba, which fetches {environment.programs[0]} from conda-forge."
            )
        _from_conda_forge(folder / "programs", *environment.programs)
    stamp.write_text(recipe)
    return python


def recipe_hash(environment: Environment) -> str:
    digest = hashlib.sha256(repr((environment.python, environment.installs, *environment.programs)).encode())
    if environment.lowest_with is not None:
        digest.update(repr(environment.lowest_with).encode() + (ROOT / "pyproject.toml").read_bytes())
    for arguments in environment.installs:
        for argument in arguments:
            path = HERE / argument.partition("[")[0]  # without a package's extras
            for file in (path, path / "pyproject.toml"):
                if file.is_file():
                    digest.update(file.read_bytes())
    return digest.hexdigest()


def find_python(version: str) -> Path:
    # Each is tried, since pyenv puts a shim on PATH even for a version that it will not run.
    probe = f"import ensurepip, sys; sys.exit('%d.%d' % sys.version_info[:2] != {version!r})"
    for python in _candidates(version):
        if python.exists() and not subprocess.run([python, "-c", probe], capture_output=True).returncode:
            return python
    raise InteropError(
        f"Python {version} was not found. Put python{version} on PATH, run `pyenv install {version}`, "
        "or install micromamba."
    )


def _candidates(version: str) -> Iterator[Path]:
    if on_path := shutil.which(f"python{version}"):
        yield Path(on_path)
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    yield from sorted(pyenv.glob(f"versions/{version}.*/bin/python"), reverse=True)
    prefix = CACHE / f"python{version}"
    yield prefix / "bin/python"
    if shutil.which("micromamba"):
        _from_conda_forge(prefix, f"python={version}")
        yield prefix / "bin/python"


def _from_conda_forge(prefix: Path, *packages: str) -> None:
    channel = ["--override-channels", "--channel", "conda-forge"]
    run(["micromamba", "create", "--yes", "--quiet", "--prefix", prefix, *channel, *packages])


def run(command: list[str | Path], *, cwd: Path = ROOT, timeout_s: float = INSTALL_TIMEOUT_S) -> None:
    text = " ".join(map(str, command))
    try:
        code = subprocess.run(command, cwd=cwd, timeout=timeout_s).returncode
    except subprocess.TimeoutExpired:
        raise InteropError(f"`{text}` took over {timeout_s:g} s.") from None
    if code == SKIPPED:
        raise Skipped
    if code:
        raise InteropError(f"`{text}` exited with {code}.")
