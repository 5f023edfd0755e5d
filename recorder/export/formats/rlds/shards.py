"""An RLDS dataset in the folder layout of TensorFlow Datasets, written without TensorFlow."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
from numpy.typing import NDArray

from recorder.export.clips import Clip
from recorder.export.formats.rewards import reward_source, source_shift
from recorder.export.formats.rlds import records
from recorder.export.formats.rlds.features import RldsFeature, blocks_of, describe, features_of
from recorder.export.plan import Plan
from recorder.export.video import looks_like
from recorder.export.work import results
from recorder.media.codecs import decode_frame, encode_frame
from recorder.schema.errors import ExportError
from recorder.schema.policy_contract import Contract, PolicyInput
from recorder.work import Progress, counted

NAME = "robot_recorder"
SHARD_BYTES = 1 << 30  # of decoded values; a shard holds whole episodes
_JPEG_QUALITY = 95


def validate(plan: Plan) -> None:
    features_of(plan)
    source_shift(plan, "action")


def write(plan: Plan, folder: Path, progress: Progress) -> None:
    features = features_of(plan)

    def write_shard(shard: tuple[str, list[Clip]]) -> int:
        with open(folder / shard[0], "w+b") as file:
            for clip in shard[1]:
                lists = ((path, _kind(f), _encoded(plan, clip, path, f)) for path, f in features.items())
                try:
                    records.write_record(file, lists)
                except records.RecordTooLarge:
                    raise ExportError(
                        f"Episode {clip.id} is over 2 GiB, the most that RLDS holds in one episode. "
                        "Make it smaller with --image-size, --rate-hz or --keys."
                    ) from None
        return sum(map(len, shard[1]))

    with results(plan, write_shard, _shards(plan).items()) as written:
        for steps in written:
            progress.advance(steps)
    for name, content in _descriptions(plan, folder).items():
        (folder / name).write_text(json.dumps(content, indent=1) + "\n")
    plan.notes.extend(_notes(plan))


def check(plan: Plan, folder: Path) -> None:
    features = features_of(plan)

    def is_intact(shard: tuple[str, list[Clip]]) -> bool:
        with open(folder / shard[0], "rb") as file:
            try:
                return all(
                    {path: kind for path, (kind, _) in found.items()}
                    == {path: _kind(feature) for path, feature in features.items()}
                    and all(_same(plan, clip, path, f, file, found[path][1]) for path, f in features.items())
                    for clip, found in zip(shard[1], records.read_records(file), strict=True)
                )
            except ValueError:
                return False

    shards = _shards(plan)
    with results(plan, is_intact, shards.items()) as found:
        intact = dict(zip(shards, counted("Reading back", found, len(shards)), strict=True))
    for name, content in _descriptions(plan, folder).items():
        intact[name] = json.loads((folder / name).read_text()) == content
    if damaged := [name for name, same in intact.items() if not same]:
        raise ExportError(f"{damaged[0]} did not read back as it was written. Check the disk.")


def for_policies(plan: Plan, contract: Contract) -> dict[str, Any]:
    """Beside each observation, RLDS has the action that follows it, which is a recording's next."""
    features = {name: features_of(plan)[f"steps/observation/{name}"] for name in contract.observed}
    inputs = {name: PolicyInput((name,), each.shape, each.dtype) for name, each in features.items()}
    return {"inputs": inputs, "shift_steps": contract.shift_steps + (not source_shift(plan, "action"))}


def _shards(plan: Plan) -> dict[str, list[Clip]]:
    step_bytes = sum(int(np.prod(key.shape)) * key.dtype.itemsize for key in plan.keys.values())
    groups: dict[int, list[Clip]] = {}
    for clip in plan.clips:
        groups.setdefault(clip.start * step_bytes // SHARD_BYTES, []).append(clip)
    return {
        f"{NAME}-train.tfrecord-{n:05d}-of-{len(groups):05d}": clips
        for n, clips in enumerate(groups.values())
    }


def _descriptions(plan: Plan, folder: Path) -> dict[str, Any]:
    shards = _shards(plan)
    split = {
        "name": "train",
        "numBytes": str(sum((folder / name).stat().st_size for name in shards)),
        "shardLengths": [str(len(clips)) for clips in shards.values()],
        "filepathTemplate": "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}",
    }
    info = {"name": NAME, "version": "1.0.0", "fileFormat": "tfrecord", "splits": [split]}
    return {"dataset_info.json": info, "features.json": describe(features_of(plan))}


def _kind(feature: RldsFeature) -> int:
    if feature.dtype == "text" or feature.encoding != "none":
        return records.BYTES
    return records.FLOATS if feature.dtype == "float32" else records.INTEGERS


def _passes_through(plan: Plan, feature: RldsFeature) -> bool:
    if feature.encoding != "jpeg" or not feature.key or not plan.source.header:
        return False
    array = plan.source.array(feature.key)
    return bool(array.codec == "jpeg" and array.shape[1:] == feature.shape)


def _encoded(plan: Plan, clip: Clip, path: str, feature: RldsFeature) -> Iterator[bytes]:
    if feature.key and _passes_through(owner := plan.owner(clip), feature):
        steps = owner.source.stored_steps(clip.episode, clip.span, feature.key, clip.kept)
        yield from map(records.string, owner.source.array(feature.key).each_encoded(steps.tolist()))
        return
    for block in blocks_of(plan, clip, path, feature):
        if feature.encoding in ("jpeg", "png"):
            yield from (records.string(_encode(feature, frame)) for frame in block)
        else:
            yield records.pack(_kind(feature), block)


def _encode(feature: RldsFeature, value: Any) -> bytes:
    if feature.encoding == "jpeg":
        return encode_frame(value, "jpeg", _JPEG_QUALITY)
    return bytes(imagecodecs.png_encode(value, level=3))


def _same(plan: Plan, clip: Clip, path: str, feature: RldsFeature, file: BinaryIO, place: range) -> bool:
    if feature.encoding in ("jpeg", "png") and not _passes_through(plan.owner(clip), feature):
        frames = (frame for block in blocks_of(plan, clip, path, feature) for frame in block)
        return all(
            _decodes_to(feature, *pair) for pair in zip(records.read_values(file, place), frames, strict=True)
        )
    return records.holds(file, _kind(feature), place, _encoded(plan, clip, path, feature))


def _decodes_to(feature: RldsFeature, data: bytes, frame: NDArray[Any]) -> bool:
    if feature.encoding == "jpeg":
        return looks_like(decode_frame(data, "jpeg", np.empty_like(frame)), frame)
    return np.array_equal(imagecodecs.png_decode(data).reshape(frame.shape), frame)


def _notes(plan: Plan) -> Iterator[str]:
    total = len(plan.clips)
    if derived := sum(reward_source(plan, clip) != "stored" for clip in plan.clips):
        yield f"{derived} of {total} episodes have no stored rewards. A success earns 1 at its end."
    if untitled := sum(not clip.episode.task for clip in plan.clips):
        yield f"The task is empty in {untitled} of {total} episodes. Language policies need one."
