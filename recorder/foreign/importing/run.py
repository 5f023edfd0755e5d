"""One import from start to finish.

A format is a module, named in SOURCES, that offers `open_source(path, options) -> ImportSource`.
"""

import contextlib
import importlib
import json
import math
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from recorder import __version__
from recorder.foreign.importing.source import ImportOptions, ImportSource, SourceEpisode, needs_extra
from recorder.foreign.units import column_units
from recorder.schema.errors import DatasetError
from recorder.store.format.fs import UnsyncedFileSystem
from recorder.store.format.layout import Layout, check_not_nested
from recorder.store.format.paths import importable_kind
from recorder.store.format.records import new_episode_id
from recorder.store.whole.bulk import check_out, staged
from recorder.store.write.writer import DatasetWriter
from recorder.work import Progress

# By kind: its module, and the extra that has its libraries.
SOURCES = {
    "lerobot": ("recorder.foreign.importing.lerobot", "lerobot"),
    "hdf5": ("recorder.foreign.importing.hdf5.episodes", "hdf5"),
    "bag": ("recorder.foreign.importing.bags", "ros"),
}
REPORT = "import.json"


def import_dataset(
    path: str | os.PathLike[str], out: str | os.PathLike[str], *, quiet: bool = False, **options: Any
) -> dict[str, Any]:
    """Write `out`, and return its report. A failure raises and leaves nothing. See ImportOptions."""
    origin, target = Path(os.path.abspath(os.path.expanduser(path))), Path(out).expanduser().resolve()
    if not origin.exists():
        raise DatasetError(f"{origin} does not exist.", fix="Give a file or a folder on this machine.")
    if not (kind := importable_kind(str(origin))):
        raise DatasetError(
            f"{origin} is not a LeRobot dataset, an HDF5 file or a ROS bag, nor a folder of such files.",
            fix="A zarr ReplayBuffer needs no import: every command reads it as it is.",
        )
    check_out(target)
    check_not_nested(target)
    if options.get("swap_colours") and kind != "hdf5":
        raise DatasetError("--swap-colours is for HDF5 files.", fix="Leave it out.")
    if options.get("config") and kind != "bag":
        raise DatasetError(f"--config maps the topics of a bag, and {origin} is none.", fix="Leave it out.")
    module, extra = SOURCES[kind]
    with needs_extra(extra):
        open_source = importlib.import_module(module).open_source
    with contextlib.closing(Progress(quiet=quiet)) as progress:
        progress.start("Opening", announce=False)
        source: ImportSource = open_source(origin, wanted := ImportOptions(target, **options))
        source.layout = _with_units(source.layout, wanted.units)
        with staged(target, partial(check_out, target)) as folder:
            progress.start("Importing", source.n_steps)
            with DatasetWriter(folder, source.layout, fs=UnsyncedFileSystem()) as writer:
                for episode in source.episodes:
                    episode.task = episode.task or wanted.task or ""
                    _add(writer, episode, source, origin, progress)
            if not writer.n_steps:
                raise DatasetError("\n".join([f"{origin} has no step that can be read.", *source.problems]))
            report = {
                "source": str(origin),
                "format": source.format,
                "software_version": __version__,
                "n_episodes": writer.n_episodes,
                "n_steps": writer.n_steps,
                "guesses": list(dict.fromkeys(source.guesses)),
                "problems": list(dict.fromkeys(source.problems)),
            }
            (folder / REPORT).write_text(json.dumps(report, indent=1) + "\n")
            progress.start("Syncing")
    return report


def _with_units(layout: Layout, units: Mapping[str, str]) -> Layout:
    specs = {(spec.group, spec.key): spec for spec in layout.arrays}
    unstated = [
        s.key for s in layout.arrays if (s.group, s.codec) == ("data", "rows") and not s.attrs.get("units")
    ]
    for key, text in units.items():
        if key not in unstated:
            raise DatasetError(f"--units names {key}. The arrays that state none are: {', '.join(unstated)}.")
        spec = specs["data", key]
        given = column_units(key, text, math.prod(spec.shape))
        specs["data", key] = replace(spec, attrs=spec.attrs | {"units": given})
    return replace(layout, arrays=tuple(specs.values()))


def _add(
    writer: DatasetWriter, episode: SourceEpisode, source: ImportSource, origin: Path, progress: Progress
) -> None:
    writer.begin(
        episode_id=new_episode_id(),
        task=episode.task,
        operator=episode.operator,
        rig=episode.rig,
        devices=episode.devices,
        software_version=__version__,
        started_unix_s=episode.started_unix_s,
        stages=episode.stages,
    )
    fault, kept = "", 0
    try:
        for step in episode.steps:
            writer.append(step.data, step.quality)
            kept += 1
            progress.advance()
    except (DatasetError, OSError) as error:
        fault = str(error)
        source.problems.append(f"{episode.name} is faulted{f' at its step {kept}' * bool(kept)}: {fault}")
    writer.checkpoint()  # This raises if the fault was our own disk's, which ends the import.
    imported = {"source": str(origin), "format": source.format, "episode": episode.name}
    record = writer.finish(
        status="faulted" if fault else "complete",
        reason=fault,
        outcome=episode.outcome,
        ending="truncated" if fault else episode.ending,
        has_rewards=episode.has_rewards,
        counts=episode.counts,
        warnings=episode.warnings,
        absent=episode.absent,
        control_steps=episode.control_steps,
        metadata=episode.metadata | {"imported": imported | {"guesses": list(dict.fromkeys(source.guesses))}},
    )
    if record.status != "complete" and not fault:
        raise DatasetError(record.reason)
