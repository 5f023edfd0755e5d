"""ROS 1 and ROS 2 bags as a source: one episode for each bag, with the arrays that its rig would record."""

import contextlib
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from recorder.foreign.importing.bags import survey
from recorder.foreign.importing.bags.episode import BagEpisode
from recorder.foreign.importing.bags.files import Bag, BagFiles, find_bags
from recorder.foreign.importing.bags.mapping import load_mapping
from recorder.foreign.importing.source import ImportOptions, ImportSource, SourceEpisode
from recorder.rig import arrays
from recorder.rig.file import Rig
from recorder.ros.draft import draft_rig, rate_hz
from recorder.schema.errors import DatasetError
from recorder.store.format.header import ArraySpec
from recorder.store.format.layout import Layout


def open_source(path: Path, options: ImportOptions) -> ImportSource:
    if options.rate_hz is not None:
        raise DatasetError("A bag has its own times.", fix="Set dataset.rate_hz in the rig file instead.")
    guesses, problems = list[str](), list[str]()
    bags = find_bags(path, problems)
    with _first_readable(path, bags) as first:
        if options.config is None:
            raise _unmapped(path, first, options.out)
        rig = load_mapping(options.config, options.out, guesses, problems)
        layout = _layout(rig, first)
    guesses += [bag.guess for bag in bags if bag.guess]
    n_steps = round(sum(bag.span_ns[1] - bag.span_ns[0] for bag in bags) / 1e9 * layout.rate_hz)
    source = ImportSource("ROS bag", layout, (), n_steps, guesses, problems)
    source.episodes = _episodes(bags, rig, source, options.task or rig.dataset.task)
    return source


def _first_readable(path: Path, bags: Sequence[BagFiles]) -> Bag:
    refusal = DatasetError(f"{path} holds no bag.")
    for found in bags:
        try:
            return Bag(found)
        except DatasetError as error:
            refusal = error
    raise refusal


def _layout(rig: Rig, first: Bag) -> Layout:
    """A compressed topic that is to be stored without loss stays PNG, which keeps its bytes and its size."""

    def stored(spec: ArraySpec) -> ArraySpec:
        if spec.codec != "lossless":
            return spec
        keys = rig.devices[spec.attrs["device"]].options
        topic = keys.depth_topic if spec.attrs["role"] == "depth" else keys.topic
        return replace(spec, codec="png") if first.types.get(topic, "").endswith("CompressedImage") else spec

    layout = arrays.layout(rig)
    return replace(layout, arrays=tuple(map(stored, layout.arrays)))


def _episodes(bags: Sequence[BagFiles], rig: Rig, source: ImportSource, task: str) -> Iterator[SourceEpisode]:
    rotations: dict[str, list[float]] = {}  # so that every episode begins on the first one's branch
    for found in bags:
        with contextlib.ExitStack() as stack:
            try:
                episode = BagEpisode(
                    found.name, stack.enter_context(Bag(found)), rig, source, rotations
                ).episode
            except DatasetError as error:
                source.problems.append(f"{found.name} is left out: {error}")
                continue
            episode.task = task
            yield episode


def _unmapped(path: Path, bag: Bag, out: Path) -> DatasetError:
    """The refusal that lists the topics. It writes a rig file beside `out`, and never replaces one."""
    topics = [survey.topic_of(bag, name) for name in sorted(bag.counts)]
    width = max((len(topic.name) for topic in topics), default=0)
    lines = [f"{path} has these topics:"]
    for topic in topics:
        rate = f" at {hz:.4g} Hz" if (hz := rate_hz(topic.times_ns)) else ""
        unknown = ", of a type that the bag does not describe" * (topic.name in bag.undescribed)
        lines.append(
            f"  {topic.name:{width}}  {topic.type}, {bag.counts[topic.name]} messages{rate}{unknown}"
        )
    if not (text := draft_rig(topics, keeps_pixels=True)):
        return DatasetError(
            "\n".join([*lines, "None of them holds pictures or numbers that can be imported."])
        )
    file = out.with_name(f"{out.name}.toml")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("x") as written:
            written.write(text)
        lines.append(f"A rig file must say which to import, so {file} has been written to start from.")
    except OSError as error:
        if not file.is_file():
            raise DatasetError(
                f"{file} cannot be written ({error.strerror}).", fix="Choose another --out."
            ) from error
        lines.append(f"A rig file must say which to import. {file} exists, and has been left as it is.")
    command = shlex.join(map(str, ["recorder", "import", path, "--out", out, "--config", file]))
    return DatasetError("\n".join(lines), fix=f"Check it, and run: {command}")
