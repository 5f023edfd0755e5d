"""The `diffusion-policy` format: low-dimensional arrays in zarr, and a video an episode and camera."""

from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from recorder.export.clips import Clip
from recorder.export.formats.clip_copy import take_file, unchanged_video
from recorder.export.formats.diffusion_policy.config import observed_rows, stock_loader_fits, task_config
from recorder.export.formats.diffusion_policy.store import Output, check_store, unchanged, write_store
from recorder.export.formats.zarr import COPIED
from recorder.export.plan import Plan
from recorder.export.video import check_mp4, require_even, write_mp4
from recorder.export.work import check_each, clip_results
from recorder.media.mp4 import video_rate
from recorder.schema.cameras import numbered
from recorder.schema.episodes.idle import RESTING_RANGE
from recorder.schema.errors import ExportError
from recorder.schema.policy_contract import Contract
from recorder.store import ReplayBuffer
from recorder.store.format.header import ArraySpec
from recorder.store.format.paths import STORE_NAME
from recorder.work import Progress

CONFIG = "task/recorded.yaml"
DATASET_CLASS = "recorded_dataset.py"
RECORDED_TIME = "recorded_timestamp"
_CONSTANT_RANGE = 1e-4  # Diffusion Policy leaves a column with less unscaled


def validate(plan: Plan) -> None:
    if "action" not in plan.keys or len(plan.keys["action"].shape) != 1:
        raise ExportError("Diffusion Policy needs `action`, one row a step. Add it to --keys, if it exists.")
    if plan.n_steps < 2:
        raise ExportError("Diffusion Policy takes its rate from the first two steps. Export more than one.")
    for name in plan.images:
        require_even(name, plan.keys[name].shape)
    _outputs(plan)


def write(plan: Plan, folder: Path, progress: Progress) -> None:
    def put_videos(clip: Clip) -> bool:
        linked = True
        for name, number in cameras.items():
            target = _video(folder, clip, number)
            if recorded := unchanged_video(plan, clip, name, "h264"):
                target.parent.mkdir(exist_ok=True)
                linked &= take_file(plan.owner(clip).source.paths, recorded, target)
            else:
                write_mp4(target, plan.frames(clip, name), plan.rate_hz)
        return linked

    cameras = camera_numbers(plan)
    write_store(folder / STORE_NAME, plan, _outputs(plan))
    (folder / "videos").mkdir()  # the loader wants it even with no camera
    with clip_results(plan, put_videos, progress) as written:
        if {linked for _, linked in written} != {True}:
            plan.notes.append(COPIED)
    (folder / CONFIG).parent.mkdir()
    (folder / CONFIG).write_text(task_config(plan, cameras), encoding="utf-8")
    (folder / DATASET_CLASS).write_bytes((resources.files(__package__) / "dataset.py").read_bytes())
    ship_server(folder)
    if renamed := [f"{name} is camera_{n}" for name, n in cameras.items() if name != f"camera_{n}"]:
        plan.notes.append(f"Diffusion Policy numbers its cameras: {', '.join(renamed)}.")
    alphabetical = numbered(sorted(plan.source.declarations.keys_of("image")))
    if moved := [
        f"{name}=camera_{alphabetical[name]}" for name, n in cameras.items() if n != alphabetical[name]
    ]:
        plan.notes.append(
            f"For a policy that has them in alphabetical order, give --rename {','.join(moved)}"
        )
    if not stock_loader_fits(plan):
        plan.notes.append(
            "Diffusion Policy's own loader takes only vectors, with actions and poses 2 or 6 wide and no "
            f"velocities, so {CONFIG} uses {DATASET_CLASS}. Put the export on PYTHONPATH to train."
        )
    if noisy := list(_noisy_columns(plan, ReplayBuffer(folder / STORE_NAME))):
        plan.notes.append(
            "Diffusion Policy stretches each column to fill -1 to 1, and these hold only noise: "
            f"{', '.join(noisy)}. An observation that the policy does not need can be taken out of {CONFIG}."
        )


def _noisy_columns(plan: Plan, written: ReplayBuffer) -> Iterator[str]:
    for name in ("action", *observed_rows(plan)):
        episodes = (written[name][c.start : c.stop].reshape(len(c), -1) for c in plan.clips)
        limits = np.array([(rows.min(axis=0), rows.max(axis=0)) for rows in episodes], float)
        ranges, columns = np.ptp(limits, axis=(0, 1)), plan.keys[name].attrs.get("columns") or ()
        for at in np.flatnonzero((ranges >= _CONSTANT_RANGE) & (ranges < RESTING_RANGE)):
            yield f"{name}[{columns[at] if len(columns) == len(ranges) else at}]"


def check(plan: Plan, folder: Path) -> None:
    def check_videos(clip: Clip) -> None:
        for name, number in cameras.items():
            check_mp4(_video(folder, clip, number), plan.frames(clip, name))

    cameras = camera_numbers(plan)
    check_each(plan, check_videos, plan.clips)
    check_store(folder / STORE_NAME, plan, _outputs(plan))


def for_policies(plan: Plan, contract: Contract) -> dict[str, Any]:
    rows = {name: each for name, each in contract.inputs.items() if name not in plan.images}
    cameras = {f"camera_{n}": contract.inputs[name] for name, n in camera_numbers(plan).items()}
    return {"inputs": rows | cameras}


def ship_server(folder: Path) -> None:
    """Two files that need nothing of ours, since the trainers' Python is too old to install it."""
    (folder / "serve_policy.py").write_bytes((resources.files(__package__) / "server.py").read_bytes())
    protocol = resources.files("recorder") / "policy" / "protocol.py"
    (folder / "policy_protocol.py").write_bytes(protocol.read_bytes())


def camera_numbers(plan: Plan) -> dict[str, int]:
    numbers = plan.source.camera_numbers()
    return {name: numbers[name] for name in sorted(plan.images, key=numbers.__getitem__)}


def _video(folder: Path, clip: Clip, number: int) -> Path:
    return folder / "videos" / str(clip.index) / f"{number}.mp4"


def _outputs(plan: Plan) -> list[Output]:
    # The loader gives a frame to step floor(its time / (timestamp[1] - timestamp[0])). Near today's Unix
    # time, float64 rounds that difference enough to shift the frames, so this clock starts at zero.
    # It runs on through the episodes, as the first may have one step, and at the videos' exact rate.
    period_s = float(1 / video_rate(plan.rate_hz))
    attrs = {"units": "s", "frame": "regular steps from the start of the export"}
    outputs = [
        Output(
            ArraySpec("timestamp", (), "float64", attrs=attrs),
            lambda clip: [np.arange(clip.start, clip.stop) * period_s],
        )
    ]
    for name in plan.keys:
        if name == plan.declarations.time_key:
            if RECORDED_TIME not in plan.keys:  # an export of an export has the true times already
                outputs.append(unchanged(plan, name, RECORDED_TIME, device="recorder"))
        elif name == "timestamp":
            raise ExportError(
                "Diffusion Policy needs the key `timestamp` for its clock. Leave it out with --keys."
            )
        elif name not in plan.images:
            outputs.append(unchanged(plan, name))
    return outputs
