"""One frame to bytes and back. A camera's process encodes each frame once, and those bytes are its chunk."""

import math
import struct
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

_TO_CHROMA = np.array([[-37.797, -74.203, 112, 128 * 255], [112, -93.786, -18.214, 128 * 255], [0] * 4]) / 255
_BLOSC_SIZES = struct.Struct("<4xI4xI")  # decoded, encoded
_JPEG_SEGMENT = struct.Struct(">HHxHHB")  # marker, length; in a frame header: height, width, channels
_PNG_HEAD = struct.Struct(">8sI4sIIBB")  # it ends with the width, the height, the bits, and 2 for RGB
PNG_END = b"IEND\xaeB`\x82"
SWAPPED_JPEG = "jpeg-bgr"  # imported from a program that gave RGB to OpenCV, so red and blue are exchanged


def frame_codec(stored_codec: str) -> str:
    """How a camera's frames travel. Those for `h264` are raw, as only the ones that become steps are kept."""
    return "yuv420p" if stored_codec == "h264" else stored_codec


def encode_frame(image: Any, codec: str, jpeg_quality: int = 90) -> bytes:
    """`codec` is "jpeg", "jpeg-bgr", "png", "lossless" or "yuv420p"."""
    if codec == SWAPPED_JPEG:
        return encode_frame(image[..., ::-1], "jpeg", jpeg_quality)
    if codec == "jpeg":
        return _jpeg_encoder()(np.ascontiguousarray(image), jpeg_quality, subsampling="420")
    if codec == "png":
        from imagecodecs import png_encode

        return bytes(png_encode(np.ascontiguousarray(image)))
    if codec == "yuv420p":
        return _yuv420p(image)
    from numcodecs import blosc

    blosc.use_threads = False
    # zstd would save an eighth of the bytes, for nearly three times the CPU.
    return bytes(blosc.Blosc("lz4", 5, blosc.Blosc.BITSHUFFLE).encode(np.ascontiguousarray(image)))


@cache
def _jpeg_encoder() -> Callable[..., Any]:
    """Found once, since a camera's process wakes with cold caches, and an `import` then takes its time."""
    from imagecodecs import jpeg8_encode  # OpenCV's wants BGR, and converting costs a fifth as much again

    return jpeg8_encode


def decode_frame(frame: bytes, codec: str, out: Any) -> Any:
    """Fill `out`, which has the frame's shape and dtype, and return it."""
    if codec == "jpeg":
        from imagecodecs import jpeg8_decode

        jpeg8_decode(frame, out=out)
    elif codec == SWAPPED_JPEG:
        import cv2

        cv2.cvtColor(decode_frame(frame, "jpeg", out), cv2.COLOR_BGR2RGB, out)
    elif codec == "png":
        from imagecodecs import png_decode

        png_decode(frame, out=out)
    elif codec == "yuv420p":
        import cv2

        cv2.cvtColor(np.frombuffer(frame, np.uint8).reshape(-1, out.shape[1]), cv2.COLOR_YUV2RGB_I420, out)
    else:
        from numcodecs import blosc

        blosc.decompress(frame, out)
    return out


def frame_fault(frame: bytes, codec: str, shape: Sequence[int], dtype: np.dtype[Any]) -> str | None:
    """What is wrong with a stored frame's headers. The decoders trust these, and pad a cut JPEG with grey."""
    if codec == "lossless":
        sizes = math.prod(shape) * dtype.itemsize, len(frame)
        whole = len(frame) >= 16 and _BLOSC_SIZES.unpack_from(frame) == sizes
        return None if whole else f"is not a whole Blosc chunk of {shape} {dtype}"
    if codec == "png":
        head = _PNG_HEAD.pack(
            b"\x89PNG\r\n\x1a\n", 13, b"IHDR", shape[1], shape[0], 8 * dtype.itemsize, 2 * (len(shape) == 3)
        )
        # A transparent colour would be decoded as one more channel.
        is_plain = frame.startswith(head) and frame.find(b"tRNS", 0, frame.find(b"IDAT")) < 0
        return None if is_plain and frame.endswith(PNG_END) else f"is not a whole PNG of {shape} {dtype}"
    if frame.startswith(b"\xff\xd8") and frame.endswith(b"\xff\xd9"):
        at = 2
        while at + _JPEG_SEGMENT.size <= len(frame):
            marker, length, *size = _JPEG_SEGMENT.unpack_from(frame, at)
            if 0xFFC0 <= marker <= 0xFFC2:
                return None if size == list(shape) else f"is {size}, not {list(shape)}"
            at += 2 + length
    return "is not a whole JPEG"


def _yuv420p(image: Any) -> bytes:
    """BT.601, limited range. OpenCV takes each 2x2 block's colour from one pixel, noise and all."""
    import cv2

    height, width = image.shape[:2]
    luma = cv2.cvtColor(image, cv2.COLOR_RGB2YUV_I420)[:height]
    half = cv2.resize(image, (width // 2, height // 2), interpolation=cv2.INTER_AREA)
    u, v, _ = cv2.split(cv2.transform(half, _TO_CHROMA))  # three channels take OpenCV's quick path
    return b"".join([luma.data, u.data, v.data])
