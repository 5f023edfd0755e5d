"""Encode a frame once. The bytes go unchanged into the dataset, as a zarr chunk."""

from typing import Any

import numpy as np


def encode_image(image: Any, codec: str, jpeg_quality: int = 90) -> bytes:
    if codec == "jpeg":
        import cv2

        cv2.setNumThreads(0)  # one process a camera already uses the cores, and idle workers spin
        done, encoded = cv2.imencode(
            ".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, jpeg_quality]
        )
        if not done:
            raise ValueError("the JPEG encoder refused a frame")
        return encoded.tobytes()
    from numcodecs import blosc

    blosc.use_threads = False
    return bytes(blosc.Blosc("zstd", 1, blosc.Blosc.BITSHUFFLE).encode(np.ascontiguousarray(image)))
