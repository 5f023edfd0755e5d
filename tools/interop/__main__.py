"""Record and export a small dataset, then load it in each named environment, or in all of them."""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from .environments import ENVIRONMENTS, HERE, InteropError, Skipped, build, run
from .workdir import prepare


def main() -> int:
    known = {environment.name: environment for environment in ENVIRONMENTS}
    parser = argparse.ArgumentParser(prog="python -m tools.interop", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    parser.add_argument("--workdir", type=Path, help="a new folder in which to keep the dataset and exports")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in known]:
        parser.error(f"there is no environment {unknown[0]}; choose from {', '.join(known)}")
    if arguments.workdir and arguments.workdir.exists():
        parser.error(f"{arguments.workdir} exists; name a new folder")

    results = {}
    with tempfile.TemporaryDirectory(prefix="interop-") as scratch:
        workdir = (arguments.workdir or Path(scratch)).resolve()
        workdir.mkdir(parents=True, exist_ok=True)
        try:
            if not all(known[name].devices_in for name in arguments.names or known):
                prepare(workdir)
        except InteropError as error:
            print(error, file=sys.stderr)
            return 1
        for name in arguments.names or known:
            start_s = time.monotonic()
            try:
                first, second = known[name], known[known[name].second_in or name]
                for environment, script in ((first, first.script), (second, first.second_script)):
                    if script:
                        command = [build(environment), HERE / script, workdir]
                        if environment.devices_in and script == first.script:
                            command = [Path(sys.executable), *command[1:], command[0]]
                        run(command, cwd=workdir, timeout_s=2400)
                results[name] = f"passed in {time.monotonic() - start_s:.0f} s"
            except Skipped:
                results[name] = "SKIPPED"
            except InteropError as error:
                print(error, file=sys.stderr)
                results[name] = "FAILED"
    for name, result in results.items():
        print(f"{name}: {result}")
    # A check that did not run has shown nothing, so it must not pass for one that did.
    return int(not all(result.startswith("passed") for result in results.values()))


if __name__ == "__main__":
    sys.exit(main())
