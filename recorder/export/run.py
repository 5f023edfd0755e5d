"""One export from start to finish.

A format is a module under `formats`, named in FORMATS, that offers:

    write(plan, folder, progress)   fill the empty `folder`; `progress.advance(n)` counts to plan.n_steps
    check(plan, folder)             read it back, and raise ExportError if it differs from the plan
    validate(plan)                  optional: refuse the plan before anything is created
    for_policies(plan, contract)    optional: the fields of the contract that its own names and units change
    as_written(plan)                optional: by key, the `shape` or `units` that it has changed

It need not sync or clean up. It must leave the name manifest.json alone, and may append to `plan.notes`.
It does the work on each clip through `recorder.export.work`.
"""

import contextlib
import dataclasses
import importlib
import json
import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import msgspec

from recorder import __version__
from recorder.export.keys import DEPTH_SCALE
from recorder.export.make_contract import contract_of
from recorder.export.make_plan import Location, make_plan
from recorder.export.options import ExportOptions
from recorder.export.plan import Plan
from recorder.schema.errors import ExportError, OptionError
from recorder.schema.world import stated_bases
from recorder.store import DatasetError
from recorder.store.format.layout import check_not_nested
from recorder.store.whole.bulk import check_out, staged
from recorder.work import Progress, on_workers, shared_folder, workers_needing

FORMATS = {
    "zarr": "zarr",
    "zip": "zip",
    "diffusion-policy": "diffusion_policy.videos",
    "umi": "umi",
    "lerobot": "lerobot.dataset",
    "lerobot-v2": "lerobot.version_2",
    "rlds": "rlds.shards",
}
MANIFEST = "manifest.json"


def export_dataset(
    path: Location | Sequence[Location],
    format_name: str,
    out: str | os.PathLike[str],
    options: ExportOptions | None = None,
    *,
    quiet: bool = False,
    workers: int | None = None,
    ray: str | None = None,
) -> dict[str, Any]:
    """Write `out`, read it back, and return its manifest. A failure raises and leaves nothing.

    `workers` is a number of processes, and `ray` the address of a cluster to use in their place.
    """
    module = _load(format_name)
    target = Path(os.path.realpath(os.path.expanduser(out)))
    one_file = format_name == "zip" and target.suffix.lower() == ".zip"
    if options and options.keep_h264 and format_name not in ("zarr", "zip"):
        raise OptionError(f"--keep-h264 is for zarr and zip, since {format_name} has its own form of images.")
    if options and options.points and format_name not in ("zarr", "zip", "diffusion-policy"):
        raise OptionError(f"--points is for zarr, zip and diffusion-policy, as {format_name} has no clouds.")
    check_out(target, is_file=one_file)
    if format_name == "zarr":
        check_not_nested(target)
    with contextlib.closing(Progress(quiet=quiet)) as progress, on_workers(workers, ray):
        plan = make_plan(path, options, progress)
        if any(Path(part.source.paths.store).resolve() in target.parents for part in plan.parts):
            raise ExportError(f"{target} is inside the store being exported. Choose another --out.")
        if hasattr(module, "validate"):
            module.validate(plan)
        with writing(plan.parts, target, progress, only=module.FILE_NAME if one_file else None) as folder:
            progress.start("Writing", plan.n_steps)
            module.write(plan, folder, progress)
            text = write_manifest(folder, manifest := _manifest(plan, format_name, module))
            if format_name == "zip":
                module.add_text(folder, MANIFEST, text)
            progress.start("Reading back")
            module.check(plan, folder)
    return manifest


@contextlib.contextmanager
def writing(
    plans: Sequence[Plan], target: Path, progress: Progress, *, only: str | None = None
) -> Iterator[Path]:
    """A folder to fill from these plans. It becomes `target` only if their sources stood still meanwhile."""
    check = partial(check_out, target, is_file=only is not None)
    try:
        with (
            workers_needing(max(plan.worker_bytes for plan in plans)),
            staged(target, check, only=only) as folder,
            shared_folder(folder),
        ):
            yield folder
            for plan in plans:
                plan.source.check_unchanged()
            progress.start("Syncing")
    except (DatasetError, OSError, IndexError, KeyError) as error:
        for plan in plans:
            plan.source.check_unchanged()  # the true cause of a missing step
        if isinstance(error, OSError):
            raise ExportError(f"Cannot write {target}: {error}. Check space and permissions.") from error
        raise


def write_manifest(folder: Path, manifest: dict[str, Any]) -> str:
    (folder / MANIFEST).write_text(text := json.dumps(manifest, indent=1) + "\n")
    return text


def _load(format_name: str) -> ModuleType:
    if format_name not in FORMATS:
        raise OptionError(f"--format is one of {', '.join(FORMATS)}, not {format_name!r}.")
    try:
        return importlib.import_module(f"{__package__}.formats.{FORMATS[format_name]}")
    except ModuleNotFoundError as error:
        extra = format_name.removesuffix("-v2")
        raise ExportError(
            f"--format {format_name} needs {error.name}. In the checkout, run: pip install '.[{extra}]'"
        ) from error


def _as_recorded(plan: Plan) -> dict[str, Any]:
    arms = plan.declarations.action_space.arms
    return {arm.device: {"from": arm.action, "to": arm.action, "method": "as recorded"} for arm in arms}


def _manifest(plan: Plan, format_name: str, module: ModuleType) -> dict[str, Any]:
    header, changed = plan.source.header, module.as_written(plan) if hasattr(module, "as_written") else {}
    return {
        "format": format_name,
        "software_version": __version__,
        "source": plan.source.path,
        "sources": [part.source.path for part in plan.parts],
        "source_generation": header.generation if header else None,
        "options": dataclasses.asdict(plan.options),
        "rate_hz": plan.stated_rate_hz,
        "n_episodes": len(plan.clips),
        "n_steps": plan.n_steps,
        "keys": {
            name: {
                "shape": key.shape,
                "dtype": key.dtype.name,
                "role": key.role,
                "source_key": key.declared.key,
                "units": key.stated_attrs.get("units"),
                **({DEPTH_SCALE: key.scale_m} if key.role == "depth" else {}),
                **changed.get(name, {}),
            }
            for name, key in plan.keys.items()
        },
        "action": {
            "arms": plan.conversion.derivation if plan.conversion else _as_recorded(plan),
            "shift_steps": plan.shift_steps,
        },
        "policy": msgspec.json.decode(msgspec.json.encode(contract_of(plan, module))),
        "episodes": [
            {
                "id": clip.id,
                "source_id": clip.episode.id,
                "steps": len(clip),
                "source_steps": [clip.steps.start, clip.steps.stop, clip.steps.step],
                "source": plan.owner(clip).source.path,
                "dropped_steps": [[pause.start, pause.stop] for pause in clip.pauses],
                "driven_by": clip.driven_by,
                "history_steps": clip.history,
                "base_poses": stated_bases(clip.episode.settings),
                **clip.texts,
            }
            for clip in plan.clips
        ],
        "left_out": plan.left_out,
        "notes": plan.notes,
    }
