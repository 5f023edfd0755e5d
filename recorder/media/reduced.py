"""A JPEG straight to a smaller size. Decoding it at a half, a quarter or an eighth saves most of the work.

Samplers, exports and the policy runner all come here, so they give the same pixels. Trained policies
depend on those pixels: another rule would need another name in `Observed`, the export's contract.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.media.resizing import middle


def reduction(shape: Sequence[int], size: tuple[int, int]) -> int:
    """By how much a JPEG of this shape can be reduced on its way to `size`: 8, 4, 2, or 1 for not at all.

    What is left must be no smaller than `size`, and must show exactly the part that `resize` keeps.
    """
    rows, columns = middle((shape[0], shape[1]), size)
    edges, height = (rows.start, rows.stop, columns.start, columns.stop), rows.stop - rows.start
    return next((by for by in (8, 4, 2) if height >= by * size[0] and not any(e % by for e in edges)), 1)


def decode_reduced(frame: bytes, shape: Sequence[int], size: tuple[int, int]) -> NDArray[Any]:
    """RGB at `size`, from a JPEG of `shape` whose `reduction` is over 1. Raises ValueError for damage."""
    import cv2

    by = reduction(shape, size)
    scale = {2: cv2.IMREAD_REDUCED_COLOR_2, 4: cv2.IMREAD_REDUCED_COLOR_4, 8: cv2.IMREAD_REDUCED_COLOR_8}[by]
    # A webcam's own JPEG may say which way is up. The full decoder takes no notice of that either.
    bgr = cv2.imdecode(np.frombuffer(frame, np.uint8), scale | cv2.IMREAD_IGNORE_ORIENTATION)
    if bgr is None or bgr.shape[:2] != (-(-shape[0] // by), -(-shape[1] // by)):
        raise ValueError(f"it is not a JPEG of {shape[1]}x{shape[0]}")
    rows, columns = middle((shape[0], shape[1]), size)
    part = bgr[rows.start // by : rows.stop // by, columns.start // by : columns.stop // by]
    # Blending the nearest pixels is several times quicker than averaging areas. It leaves none out until
    # the picture is more than halved.
    how = cv2.INTER_LINEAR if len(part) <= 2 * size[0] else cv2.INTER_AREA
    return cv2.cvtColor(cv2.resize(part, (size[1], size[0]), interpolation=how), cv2.COLOR_BGR2RGB)
