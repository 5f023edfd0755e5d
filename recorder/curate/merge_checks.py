"""Whether the sources of a merge can be one dataset, and what would make them so."""

import itertools
import math
import shlex
from collections.abc import Iterator, Sequence

from recorder.curate.merge_sources import MergeSource, with_camera_numbers, with_every_array
from recorder.export.formats.zarr import header_for
from recorder.export.joining import on_one_footing, serials_of, swapped_cameras
from recorder.store import DatasetError
from recorder.store.format.header import EXPORTED_AS_JPEG
from recorder.store.format.layout import Layout, differences, joining_option


def fitted(
    parts: Sequence[MergeSource], notes: list[str], *, union: bool, ignore_serials: bool
) -> list[MergeSource]:
    """The parts, each with the arrays of the result."""
    own, chosen = parts, union or bool(parts[0].options.keys)
    if union and parts[0].stated_rate_hz is None:
        raise parts[0].source.no_rate()  # without one there are no records, to say what is absent
    parts = with_every_array(parts, notes) if union else parts
    parts = with_camera_numbers(parts) if chosen else parts
    footed = on_one_footing(parts)
    # A source with no arm says nothing of who was in control, but timing cannot be made up.
    compared = footed if chosen and all("flags" in part.quality for part in parts) else parts
    for first, second in itertools.combinations(compared, 2):
        found = list(_differences(first, second)) if first is compared[0] else []
        fix = (
            "\n".join(_fixes(own, union))
            if found
            else "If each name still shows the same view, add --ignore-serials."
        )
        if found := found or ([] if ignore_serials else list(swapped_cameras(first, second))):
            lines = "".join(f"\n  - {line}" for line in found)
            raise DatasetError(f"Cannot merge {first.source.path} with {second.source.path}:{lines}", fix=fix)
    serials = [serials_of(part) for part in parts]
    for camera in parts[0].images:
        if len(seen := {serial for each in serials for serial in each.get(camera, ())}) > 1:
            notes.append(f"{camera} is more than one device: serials {', '.join(sorted(seen))}.")
    if parts[0].stated_rate_hz is None:
        notes.append(
            "No source states a rate, so this is a plain ReplayBuffer, without ids or labels. "
            "Give --source-rate-hz to get them."
        )
    return footed


def _differences(first: MergeSource, second: MergeSource) -> Iterator[str]:
    if (first.stated_rate_hz is None) != (second.stated_rate_hz is None):
        yield "only one of them states its rate; give the other's with --source-rate-hz"
    else:
        layouts = Layout.of(header_for(first)), Layout.of(header_for(second))
        yield from differences(*layouts, ("the first", "the second"))


def _fixes(parts: Sequence[MergeSource], union: bool) -> Iterator[str]:
    """Only what would help."""
    if not all(part.stated_rate_hz for part in parts) and any(part.stated_rate_hz for part in parts):
        return
    exports = [(part, options) for part in parts if (options := _export_options(part, parts)) is not None]
    for part, options in exports:
        command = ["recorder", "export", part.source.path, "--format", "zarr", "--all", *options, "--out"]
        yield f"Merge this export in its place: {shlex.join([*command, f'{part.source.path}-matched'])}"
    option = joining_option([Layout.of(header_for(part)) for part in parts])
    if len({"flags" in part.quality for part in parts}) > 1:
        yield "Only some have their timing quality. To train on all, give them all to `recorder export`."
    elif option and not (union and option == "--union"):
        yield f"{'Or give' if exports else 'Give'} {option}"
    elif not exports:
        yield "They cannot be one dataset. `recorder export` takes several sources, and can convert more."


def _export_options(part: MergeSource, parts: Sequence[MergeSource]) -> list[str] | None:
    """Those that bring a source to the lowest rate, the smallest image and the others' codec."""
    options, slowest_hz = [], min(each.stated_rate_hz or 1 for each in parts)
    stride = (part.stated_rate_hz or 1) / slowest_hz
    if round(stride) > 1 and math.isclose(stride, round(stride)):
        options += ["--rate-hz", f"{slowest_hz:g}"]
    pairs = [
        (part.keys[name], each.keys[name]) for each in parts for name in part.images if name in each.keys
    ]
    if any(a.shape != b.shape for a, b in pairs):
        height, width = min(each.keys[name].shape[:2] for each in parts for name in each.images)
        resizes = any(part.keys[name].shape[:2] != (height, width) for name in part.images)
        options += ["--image-size", f"{width}x{height}"] * resizes
    codecs = {(a.stored.spec.codec, b.stored.spec.codec) for a, b in pairs if a.stored and b.stored}
    if any((codec, "jpeg") in codecs for codec in EXPORTED_AS_JPEG):
        return options
    keeps = any((codec, codec) in codecs for codec in EXPORTED_AS_JPEG)
    return options + ["--keep-h264"] * keeps if options else None
