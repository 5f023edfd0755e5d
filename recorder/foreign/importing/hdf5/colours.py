"""Whether red and blue are exchanged in a file's encoded pictures.

A program that gives RGB to OpenCV's encoder exchanges them, and OpenCV's decoder undoes that.
"""

import tempfile
from collections.abc import Sequence

import h5py
import numpy as np

from recorder.foreign.importing.hdf5.survey import ALOHA, Demo, encoded
from recorder.foreign.importing.source import picture_bytes
from recorder.media.codecs import decode_frame, encode_frame
from recorder.schema.errors import DatasetError


def are_swapped(demos: Sequence[Demo], said: bool | None, guesses: list[str]) -> bool:
    """ALOHA's loader decodes with OpenCV where `compress` is set. Of any other file, the user is asked."""
    if said is not None or not (demos := [demo for demo in demos if demo.encoded_cameras]):
        return bool(said)
    for demo in demos:
        if not (demo.format == ALOHA and demo.facts.get("compress")):
            raise DatasetError(
                f"{demo.name} does not say if red and blue are exchanged in its pictures, as some programs "
                f"leave them. {_both_ways(demo)} shows one in both ways.",
                fix="If the left half is right, give --keep-colours, and otherwise --swap-colours.",
            )
    guesses.append("The pictures have the colours that ALOHA's loader gives. Otherwise give --keep-colours.")
    return True


def _both_ways(demo: Demo) -> str:
    """Returns the path of a new picture."""
    path, spec = demo.arrays[demo.encoded_cameras[0]]
    with h5py.File(demo.file, "r") as file:
        frame = picture_bytes(spec, encoded(file[demo.group][path]))
    pixels = decode_frame(frame, spec.codec, np.empty(spec.shape, spec.dtype))
    with tempfile.NamedTemporaryFile(prefix="colours-", suffix=".png", delete=False) as picture:
        picture.write(encode_frame(np.hstack([pixels, pixels[..., ::-1]]), "png"))
    return picture.name
