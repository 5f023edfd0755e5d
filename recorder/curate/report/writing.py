"""Write the report of a dataset."""

import contextlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from recorder.curate.ranking import Concern, worth_a_look
from recorder.curate.report.links import console_origin
from recorder.curate.report.page import render
from recorder.curate.survey import Facts, Survey, survey_dataset
from recorder.media.codecs import encode_frame
from recorder.media.images import as_rgb
from recorder.media.resizing import scaled
from recorder.store import DatasetError, ReplayBuffer
from recorder.store.format.paths import DatasetPaths
from recorder.store.whole.bulk import replacing
from recorder.work import Progress, parallel_map, workers_needing

# These bound the page's size, however large the dataset.
_STRIPS, _FRAMES_A_STRIP, _GALLERY, _THUMBNAIL_PX = 40, 4, 30, 160


def write_report(
    path: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    roles: Mapping[str, str] | None = None,
    console: str | None = None,
    quiet: bool = False,
    unfollowed: Mapping[str, str] | None = None,
) -> tuple[int, int]:
    """Returns how many episodes there are, and how many are worth a look.

    With the address of a `console`, each episode links to its Review page. `unfollowed` has, by id, why an
    arm could not follow a take, if that was asked.
    """
    origin = None if console is None else console_origin(console)
    target, buffer = Path(os.path.realpath(os.path.expanduser(out))), ReplayBuffer(path, roles=roles)
    _check_target(target, path)
    with contextlib.closing(Progress(quiet=quiet)) as progress:
        survey = survey_dataset(buffer, progress)
        found = worth_a_look(survey, unfollowed or {})
        worst = list(found)[:_STRIPS]
        spread = np.linspace(0, buffer.n_episodes - 1, min(_GALLERY, buffer.n_episodes)).round().astype(int)
        shown = spread.tolist()
        progress.start("Drawing")
        with workers_needing(survey.worker_bytes):
            strips = list(parallel_map(lambda i: _strip(survey, survey.facts[i], found[i]), worst))
            gallery = list(parallel_map(lambda i: _ends(survey, survey.facts[i]), shown))
    if buffer.is_native:
        _ = buffer.episode_ids  # raises after a discard, which would have read as damage
    page = render(
        survey, found, dict(zip(worst, strips, strict=True)), dict(zip(shown, gallery, strict=True)), origin
    )
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with replacing(target) as draft:
            draft.write_text(page, encoding="utf-8", errors="replace")
    except OSError as error:
        raise DatasetError(f"Cannot write {target}: {error.strerror}. Choose another --out.") from error
    return buffer.n_episodes, len(found)


def _check_target(target: Path, path: str | os.PathLike[str]) -> None:
    if target.exists() and not (target.is_file() and target.suffix.lower() in (".html", ".htm")):
        raise DatasetError(f"{target} exists and is not an HTML file. Give --out a name like report.html.")
    if Path(DatasetPaths(path).store).resolve() in target.parents:
        raise DatasetError(f"{target} is inside the zarr store. Choose another --out.")
    nearest = next(parent for parent in target.parents if parent.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise DatasetError(f"{nearest} is not a folder that you can write to. Choose another --out.")


def _strip(survey: Survey, facts: Facts, findings: Sequence[Concern]) -> list[tuple[str, bytes]]:
    """From the cameras at fault, each with its first bad frame. If none is, from the first camera."""
    blamed = dict(list(_blamed(survey, findings).items())[:_FRAMES_A_STRIP]) or dict.fromkeys(
        list(survey.cameras)[:1]
    )
    pictures = []
    for camera, bad_step in blamed.items():
        steps = np.linspace(0, len(facts.span) - 1, _FRAMES_A_STRIP // len(blamed)).astype(int)
        if bad_step is not None:
            steps[np.abs(steps - bad_step).argmin()] = bad_step
        pictures += _thumbnails(survey, facts, steps.tolist(), camera)
    return pictures


def _blamed(survey: Survey, findings: Sequence[Concern]) -> dict[str, int | None]:
    """By camera, worst first: the step to look at. A reason or a warning names its camera only in words."""
    declared, blamed = survey.declared, dict[str, int | None]()
    for finding in findings:
        words = {finding.stream} if finding.stream else set(re.findall(r"\w+", finding.text))
        for camera in declared.keys_of("image"):
            device = declared[camera].device
            if (
                words & {camera, device, *declared.keys_of("depth", device=device)}
                and blamed.get(camera) is None
            ):
                blamed[camera] = finding.step
    return blamed


def _ends(survey: Survey, facts: Facts) -> list[tuple[str, bytes]]:
    """Episodes take turns among the cameras, so that each is seen."""
    cameras = list(survey.cameras)
    turn = round(facts.index * (min(_GALLERY, len(survey.facts)) - 1) / max(len(survey.facts) - 1, 1))
    return _thumbnails(
        survey, facts, (0, len(facts.span) - 1), cameras[turn % len(cameras)] if cameras else None
    )


def _thumbnails(
    survey: Survey, facts: Facts, steps: Iterable[int], camera: str | None
) -> list[tuple[str, bytes]]:
    pictures: list[tuple[str, bytes]] = []
    if camera is None or camera not in survey.cameras or not facts.span:
        return []
    for step in steps:
        try:
            frame = as_rgb(survey.buffer[camera][facts.span[step]], scale=survey.cameras[camera])
        except DatasetError as error:
            if len(survey.notes) < 5:
                survey.notes.append(f"A frame of episode {facts.episode.id} is not shown: {error}")
            break
        scale = min(1.0, _THUMBNAIL_PX / max(frame.shape[:2]))
        small = scaled(frame, (max(1, round(frame.shape[0] * scale)), max(1, round(frame.shape[1] * scale))))
        pictures.append((f"{camera} step {step}", encode_frame(small, "jpeg", 75)))
    return pictures
