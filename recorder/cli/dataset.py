"""Commands that check or import a dataset. They print plain text, so nothing typed is read as markup."""

import contextlib
import json
import os
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer

from recorder.cli.text import size
from recorder.schema.words import count, printable

_MOST_LINES = 20
DatasetArgument = Annotated[Path, typer.Argument(help="The dataset's folder, or its replay_buffer.zarr.")]
# Text, as a Path would fold the "//" of a URL.
StoreArgument = Annotated[str, typer.Argument(help="A dataset, an archive or any ReplayBuffer.")]
RoleOption = Annotated[
    list[str] | None,
    typer.Option("--role", metavar="KEY=ROLE", help="What an array is, where a guess is wrong."),
]
UnitsOption = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=UNITS", help="Those of an array that states none; repeat it for more."),
]
DeltasOption = Annotated[
    bool, typer.Option("--source-deltas", help="The actions of the stores that do not say are deltas.")
]
WorkersOption = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="How many processes work. Default: one a core.")
]
RayOption = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Work on Ray: ray://HOST:PORT, or auto on a node.")
]


def parse_units(texts: list[str] | None) -> dict[str, str]:
    pairs = [text.partition("=") for text in texts or ()]
    if not all(key.strip() and units.strip() for key, _, units in pairs):
        raise typer.BadParameter("--units is KEY=UNITS, such as 'action=5*deg,0 closed to 100 open'.")
    return {key.strip(): units for key, _, units in pairs}


def parse_roles(texts: list[str] | None) -> dict[str, str]:
    pairs = [part.strip().rpartition("=") for text in texts or () for part in text.split(",")]
    if not all(key for key, _, _ in pairs):
        raise typer.BadParameter("--role is KEY=ROLE, such as tactile=sensor.")
    return {key.strip(): role.strip().lower() for key, _, role in pairs}


def inspect(
    path: StoreArgument,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    max_keys: Annotated[int | None, typer.Option(min=0, help="List at most this many arrays.")] = None,
    spec: Annotated[
        bool, typer.Option("--spec", help="Show the structure that reinforcement learning sees.")
    ] = False,
    expect: Annotated[
        Path | None, typer.Option(help="With --spec: a JSON structure to compare with.")
    ] = None,
    obs: Annotated[
        list[str] | None, typer.Option(help="With --spec: a key to observe; repeat for more.")
    ] = None,
    image_size: Annotated[str | None, typer.Option(metavar="WxH", help="With --spec: resize images.")] = None,
    role: RoleOption = None,
) -> None:
    """Show a dataset's arrays and episodes."""
    if spec:
        _inspect_spec(
            path,
            obs or None,
            None if image_size is None else _height_and_width(image_size),
            expect,
            as_json,
            parse_roles(role),
        )
        return
    if expect or obs or image_size:
        raise typer.BadParameter("--expect, --obs and --image-size need --spec.")

    from recorder.archive.read.catalog import each_layout
    from recorder.store.check.summary import summarize

    summaries = [summarize(each, max_keys, parse_roles(role)) for each in each_layout(path)]
    if as_json:
        typer.echo(json.dumps({"layouts": summaries} if summaries[1:] else summaries[0], indent=2))
    for number, summary in enumerate(() if as_json else summaries):
        typer.echo("\n" if number else "", nl=False)
        _show(summary)
        _advise(summary["advice"])
        _report(summary["problems"])
    if any(summary["problems"] for summary in summaries):
        raise typer.Exit(1)


def verify(
    path: StoreArgument, role: RoleOption = None, workers: WorkersOption = None, ray: RayOption = None
) -> None:
    """Check a dataset's structure, the checksum of every step, its timestamps and its raw logs."""
    from recorder.archive.read.catalog import each_layout
    from recorder.work import on_workers

    with on_workers(workers, ray):
        if False in [_verifies(each, parse_roles(role)) for each in each_layout(path)]:
            raise typer.Exit(1)


def _verifies(path: str, roles: dict[str, str]) -> bool:
    from recorder.schema.errors import REPAIR
    from recorder.store.check.verify import verify_dataset
    from recorder.work import Progress

    with closing(Progress()):
        findings = verify_dataset(path, roles=roles)
    buffer = findings.buffer
    _advise(findings.advice)
    _report([str(problem) for problem in findings.problems])
    if not findings.problems:
        typer.echo(printable(f"{buffer.path}: OK, {size(buffer.n_episodes, buffer.n_steps)}"))
    elif buffer.is_native and any(problem.repairable for problem in findings.problems):
        typer.echo(printable(f"{REPAIR} Nothing is deleted."), err=True)
    return not findings.problems


def repair(
    path: DatasetArgument,
    cut: Annotated[
        bool, typer.Option("--cut", help="Shorten another program's arrays, keeping what is cut beside them.")
    ] = False,
) -> None:
    """Recover a dataset after a crash, or salvage the sound episodes of a damaged one or a torn copy."""
    from recorder.foreign.repair import repair_store
    from recorder.store.check.repair import repair_dataset
    from recorder.store.format.paths import DatasetPaths
    from recorder.store.opening import is_native
    from recorder.work import Progress

    is_foreign = os.path.isdir(store := DatasetPaths(path).store) and not is_native(path)
    with closing(Progress()):
        said = repair_store(store, cut=cut) if is_foreign else repair_dataset(path)
    for line in said.split("\n"):
        typer.echo(printable(line))


def view(
    path: StoreArgument,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, metavar="N", help="Default: 8765, or a free one.")
    ] = None,
    token: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Default: a random one, which `ps` does not show.")
    ] = None,
    source_rate_hz: Annotated[
        float | None, typer.Option(min=1e-3, max=1e5, help="The rate of a store that does not state its own.")
    ] = None,
    role: RoleOption = None,
) -> None:
    """Play and label a dataset's episodes in a browser. Any ReplayBuffer can be played."""
    from recorder.console.launch import listen, new_token, url
    from recorder.console.server import serve
    from recorder.store import ReplayBuffer

    reading: dict[str, Any] = {"roles": parse_roles(role), "rate_hz": source_rate_hz}
    dataset = ReplayBuffer(path, **reading).path  # refuses a wrong path before a port is taken
    token = token or new_token()
    with listen(host, port) as listener, contextlib.suppress(KeyboardInterrupt):
        print(f"Review {dataset} at {url(listener, token)}\nPress Ctrl-C to stop.", flush=True)
        serve(
            listener,
            token=token,
            dataset=dataset if isinstance(dataset, Path) else path,
            runtime_dir=None,
            **reading,
        )


def _height_and_width(text: str) -> tuple[int, int]:
    from recorder.export.options import parse_size
    from recorder.schema.errors import OptionError

    try:
        width, height = parse_size(text)
    except OptionError as error:
        raise typer.BadParameter(str(error)) from error
    return height, width


def _inspect_spec(
    path: str,
    obs: list[str] | None,
    image_size: tuple[int, int] | None,
    expect: Path | None,
    as_json: bool,
    roles: dict[str, str],
) -> None:
    from recorder.train.rl.describe import describe, read_expected

    found = describe(path, obs, image_size, read_expected(expect) if expect else None, roles)
    if as_json:
        typer.echo(json.dumps(found, indent=2))
    else:
        _show_spec(found)
        _report([f"{m['field']}: {m['problem']}" for m in found["mismatches"]])
        if expect and not found["mismatches"]:
            typer.echo(printable(f"The structure matches {expect}."))
    if found["mismatches"]:
        raise typer.Exit(1)


def _show_spec(found: dict[str, Any]) -> None:
    typer.echo(printable(found["path"]))
    typer.echo(
        f"{count(found['n_episodes'], 'episode')} ({found['n_terminated']} terminated), "
        f"{count(found['n_transitions'], 'transition')}; {found['n_left_out']} left out"
    )
    sources = found["reward_sources"]
    typer.echo("Rewards: " + (", ".join(f"{name} in {n}" for name, n in sources.items()) or "no episodes"))
    rows: list[tuple[str, str, str]] = []
    for name, part in found["spec"].items():
        nested = name in ("observation", "extras")
        rows += [(name, " ", " " if part else "(none)")] if nested else []
        for key, leaf in part.items() if nested else [(name, part)]:
            rows.append(("  " * nested + key, str(tuple(leaf["shape"])), leaf["dtype"]))
    _table(("field", "shape", "dtype"), rows)
    _table(("learner", "Acme adder", "recorder.train.rl"), [tuple(a.values()) for a in found["adders"]])
    if "none" in sources:
        _advise(["Episodes with no rewards and no outcome earn 0. Label them, or give a reward function."])


def _show(summary: dict[str, Any]) -> None:
    steps, rate_hz = summary["n_steps"], summary["rate_hz"]
    typer.echo(printable(summary["path"]))
    length = size(summary["n_episodes"], steps)
    typer.echo(
        f"{length}, {steps / rate_hz:.1f} s at {rate_hz:g} Hz" if rate_hz else f"{length}, rate unknown"
    )
    _table(
        ("array", "shape", "dtype", "chunks", "codec", "role"),
        [
            (
                key,
                tuple(array["shape"]),
                array["dtype"],
                tuple(array["chunks"]),
                array["codec"],
                array["role"],
            )
            for key, array in summary["arrays"].items()
        ],
    )
    if hidden := summary["n_keys"] - len(summary["arrays"]):
        typer.echo(f"... and {count(hidden, 'more array')}")
    _table(
        ("episode", "steps", "status", "outcome", "task", "notes"),
        [(e["id"], e["steps"], e["status"], e["outcome"], e["task"], _notes(e)) for e in summary["episodes"]],
    )


def _notes(episode: dict[str, Any]) -> str:
    notes = ["excluded"] if episode["excluded"] else []
    if episode["status"] != "complete" and episode["reason"]:
        notes.append(episode["reason"])
    notes += [f"{device} absent" for device in episode["absent"] or ()]
    return "; ".join([*notes, *(episode["warnings"] or ())])


def _table(heading: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    if not rows:
        return
    cells = [[printable(str(cell or "-")) for cell in row] for row in (heading, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    typer.echo("\n" + "\n".join(lines))


def _advise(advice: list[str]) -> None:
    for line in advice:
        typer.echo(f"Note: {printable(line)}")


def _report(problems: list[str]) -> None:
    if problems:
        typer.echo(f"{count(len(problems), 'problem')}:", err=True)
    for problem in problems:
        typer.echo(f"  {printable(problem)}", err=True)


def import_data(
    source: Annotated[
        Path,
        typer.Argument(metavar="SRC", help="A LeRobot folder, or HDF5 files or ROS bags: one, or a folder."),
    ],
    out: Annotated[Path, typer.Option(help="A new or empty folder.")],
    config: Annotated[
        Path | None, typer.Option(metavar="RIG", help="For bags: the rig file that maps their topics.")
    ] = None,
    task: Annotated[str | None, typer.Option(help="The task of the episodes that state none.")] = None,
    source_rate_hz: Annotated[
        float | None,
        typer.Option(min=1e-3, max=1e5, help="The rate of a source that does not state its own."),
    ] = None,
    units: UnitsOption = None,
    swap_colours: Annotated[
        bool | None,
        typer.Option("--swap-colours/--keep-colours", help="For HDF5: whether to exchange red and blue."),
    ] = None,
) -> None:
    """Make a dataset from LeRobot's format, from robomimic's or ALOHA's HDF5, or from ROS bags."""
    from recorder.foreign.importing.run import REPORT, import_dataset

    report = import_dataset(
        source,
        out,
        config=config and config.expanduser(),
        task=task,
        rate_hz=source_rate_hz,
        units=parse_units(units),
        swap_colours=swap_colours,
    )
    for word, lines in (("guessed", report["guesses"]), ("problem", report["problems"])):
        for line in lines[:_MOST_LINES]:
            typer.echo(f"{word}: {printable(line)}", err=True)
        if more := lines[_MOST_LINES:]:
            typer.echo(printable(f"{word}: {len(more)} more are in {out / REPORT}."), err=True)
    problems = f", with {count(len(report['problems']), 'problem')}" if report["problems"] else ""
    what = size(report["n_episodes"], report["n_steps"])
    typer.echo(printable(f"{out}: {what} from {report['format']}{problems}"))
