"""The `zip` format: the snapshot in one file, with the store at its top, where Diffusion Policy looks."""

import os
import shutil
import zipfile
from pathlib import Path

from recorder.export.formats import zarr as snapshot
from recorder.export.plan import Plan
from recorder.schema.errors import ExportError
from recorder.store.format.paths import STORE_NAME
from recorder.work import Progress

FILE_NAME = f"{STORE_NAME}.zip"

validate = snapshot.validate


def write(plan: Plan, folder: Path, progress: Progress) -> None:
    loose = folder / "loose"
    loose.mkdir()
    snapshot.write(plan, loose, progress, copies_anyway=True)
    progress.start("Verifying")
    snapshot.check(plan, loose)
    progress.start("Zipping", sum(len(names) for _, _, names in os.walk(loose)))
    # Stored, not deflated: frames are compressed already, and readers seek.
    with zipfile.ZipFile(folder / FILE_NAME, "w", strict_timestamps=False) as archive:
        for parent, _, names in os.walk(loose):
            inside = Path(parent).relative_to(loose).parts
            for name in sorted(names):
                archive.write(f"{parent}/{name}", "/".join([*inside[inside[:1] == (STORE_NAME,) :], name]))
            progress.advance(len(names))
    shutil.rmtree(loose)


def add_text(folder: Path, name: str, text: str) -> None:
    with zipfile.ZipFile(folder / FILE_NAME, "a") as archive:
        archive.writestr(name, text)


def check(plan: Plan, folder: Path) -> None:
    with zipfile.ZipFile(folder / FILE_NAME) as archive:
        if damaged := archive.testzip():
            raise ExportError(f"The zip did not read back: {damaged} is damaged. Check the disk.")
    snapshot.compare(plan, folder / FILE_NAME, every_frame=False)
