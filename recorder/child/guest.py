"""What another interpreter runs first, by this file's path. It must work with any release there, or none."""

import importlib.util
import runpy
import sys
from pathlib import Path

NO_PACKAGE, OTHER_RELEASE, OTHER_PARENT = 90, 91, 92  # exit codes


def is_same_code(ours: Path, theirs: Path) -> bool:
    """A version number would not do: it stays the same between releases, and the motion gate runs there.

    A file that only one has is passed over, since a build can leave old ones behind.
    """
    pairs = ((file, theirs / file.relative_to(ours)) for file in ours.rglob("*.py"))
    return (theirs / "child").is_dir() and all(
        not twin.exists() or twin.read_bytes() == file.read_bytes() for file, twin in pairs
    )


def main() -> None:
    here = Path(__file__).resolve().parent
    sys.path[:] = [folder for folder in sys.path if folder != str(here)]
    found = importlib.util.find_spec("recorder")
    if not (found and found.origin):
        sys.exit(NO_PACKAGE)
    if not is_same_code(here.parent, Path(found.origin).parent):
        sys.exit(OTHER_RELEASE)
    runpy.run_module("recorder.child", run_name="__main__")


if __name__ == "__main__":
    main()
