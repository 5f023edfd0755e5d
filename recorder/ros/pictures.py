"""Image, CompressedImage and CameraInfo. A message that cannot be used raises ValueError."""

import contextlib
import struct
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from recorder.device.driver import CameraFrame
from recorder.device.jpeg_frame import JpegFrame
from recorder.media.mjpeg import WebcamJpeg
from recorder.schema.cameras import Intrinsics

DEPTH_SCALE_M = 0.001  # REP 118 has whole numbers count millimetres, and floats metres
# By encoding: its channels, and OpenCV's conversion. That names a Bayer pattern by its second row.
_COLOURS = {
    "rgb8": (3, ""),
    "bgr8": (3, "BGR2RGB"),
    "rgba8": (4, "RGBA2RGB"),
    "bgra8": (4, "BGRA2RGB"),
    "mono8": (1, "GRAY2RGB"),
    "8UC1": (1, "GRAY2RGB"),
    "yuv422": (2, "YUV2RGB_UYVY"),
    "uyvy": (2, "YUV2RGB_UYVY"),
    "yuv422_yuy2": (2, "YUV2RGB_YUY2"),
    "yuyv": (2, "YUV2RGB_YUY2"),
    "bayer_rggb8": (1, "BayerBG2RGB"),
    "bayer_bggr8": (1, "BayerRG2RGB"),
    "bayer_gbrg8": (1, "BayerGR2RGB"),
    "bayer_grbg8": (1, "BayerGB2RGB"),
}
_DEPTHS = {"16UC1": "u2", "mono16": "u2", "32FC1": "f4"}
_DEPTH_HEADER = struct.Struct("<iff")  # compressedDepth's: a format, and two terms of its inverse depth
_PNG = b"\x89PNG"
_LENSES = {"plumb_bob": "brown_conrady", "rational_polynomial": "brown_conrady"}
_LENSES |= {"": "brown_conrady", "equidistant": "kannala_brandt4"}


def is_compressed(message: Any) -> bool:
    return hasattr(message, "format")


def _encoding(message: Any) -> str:
    """What the pixels were before any compression."""
    if not (hasattr(message, "data") and (is_compressed(message) or hasattr(message, "encoding"))):
        raise ValueError("it is no Image or CompressedImage")
    return str(message.format.split(";")[0].strip() if is_compressed(message) else message.encoding)


def is_depth(message: Any) -> bool:
    return _encoding(message) in _DEPTHS


def _is_swapped(message: Any) -> bool:
    """OpenCV was given red first, so the file has red and blue in each other's places."""
    return "rgb8" in message.format.split(";")[-1].split()[2:]


def own_png(message: Any) -> bytes:
    """Its PNG, if any decoder gets the very pixels from it that we do. Otherwise nothing."""
    if not is_compressed(message) or _is_swapped(message) or _encoding(message) == "32FC1":
        return b""
    return _png_in(bytes(message.data))


def _png_in(data: bytes) -> bytes:
    return data[at:] if (at := data.find(_PNG, 0, _DEPTH_HEADER.size + len(_PNG))) >= 0 else b""


def colour_frame(message: Any, number: int = 0, device_ns: int | None = None) -> CameraFrame:
    """A JPEG keeps its bytes, and is not decoded."""
    encoding = _encoding(message)
    if is_compressed(message):
        if not _is_swapped(message):
            with contextlib.suppress(ValueError):
                return JpegFrame(WebcamJpeg(bytes(message.data)), number, device_ns)
        pixels = _decoded(bytes(message.data))
        if pixels.dtype != np.uint8:
            raise ValueError("it is not an 8-bit picture. Depth belongs in depth_topic")
        if pixels.ndim == 3:
            encoding = ("rgb" if _is_swapped(message) else "bgr") + ("a8" if pixels.shape[2] == 4 else "8")
        elif not encoding.startswith("bayer"):
            encoding = "mono8"
    if encoding not in _COLOURS:
        raise ValueError(f"its encoding is {encoding}, and those of a picture are {', '.join(_COLOURS)}")
    channels, conversion = _COLOURS[encoding]
    if not is_compressed(message):
        pixels = _rows(message, "u1", channels)
    if conversion:
        import cv2

        try:
            pixels = cv2.cvtColor(pixels, getattr(cv2, f"COLOR_{conversion}"))
        except cv2.error as error:
            raise ValueError(f"its size does not suit {encoding}") from error
    return CameraFrame(pixels, number, device_ns)


def depth_image(message: Any) -> NDArray[np.uint16]:
    """In DEPTH_SCALE_M. What is no reading, or is too far to be counted, is 0."""
    if (encoding := _encoding(message)) not in _DEPTHS:
        raise ValueError(f"its encoding is {encoding}, and those of depth are {', '.join(_DEPTHS)}")
    if not is_compressed(message):
        depth = _rows(message, _DEPTHS[encoding], 1)[..., 0]
    elif not (png := _png_in(data := bytes(message.data))) or (depth := _decoded(png)).dtype != np.uint16:
        raise ValueError("its depth is not compressed as a 16-bit PNG")
    elif encoding == "32FC1":
        _, scale, offset = _DEPTH_HEADER.unpack_from(data)
        depth = np.divide(scale, depth - offset, out=np.zeros(depth.shape), where=depth > 0)
    if depth.dtype.kind == "f":
        depth = np.rint(depth / DEPTH_SCALE_M)
        depth = np.where((depth > 0) & (depth < 2**16), depth, 0)
    return depth.astype(np.uint16)


def _rows(message: Any, kind: str, channels: int) -> NDArray[Any]:
    """Each row may be padded up to `step` bytes."""
    dtype = np.dtype(kind).newbyteorder(">" if message.is_bigendian else "<")
    height, width, data = message.height, message.width, np.frombuffer(message.data, np.uint8)
    if not 0 < (used := width * channels * dtype.itemsize) <= message.step or not (
        0 < len(data) == height * message.step
    ):
        raise ValueError(f"its {len(data)} bytes are not {width}x{height} of {message.encoding}")
    rows = np.ascontiguousarray(data.reshape(height, -1)[:, :used])
    return rows.view(dtype).reshape(height, width, channels)


def _decoded(data: bytes) -> NDArray[Any]:
    """By OpenCV, as ROS does it."""
    import cv2

    is_cut = data.startswith(b"\xff\xd8") and not data.rstrip(b"\0").endswith(b"\xff\xd9")
    if is_cut or not data or (pixels := cv2.imdecode(np.frombuffer(data, np.uint8), -1)) is None:
        raise ValueError("it is not a whole JPEG or PNG")
    return pixels


def lens_facts(info: Any, image_topic: str, size: tuple[int, int]) -> dict[str, Any]:
    """From the CameraInfo of a camera whose pictures have this width and height."""
    lens = _intrinsics(info, image_topic)
    if (lens.width, lens.height) != size:
        raise ValueError(f"it is for pictures of {lens.width}x{lens.height}")
    return {"intrinsics": msgspec.to_builtins(lens)}


def _intrinsics(info: Any, image_topic: str) -> Intrinsics:
    """A rectified picture, which ROS names `image_rect`, has the projection's lens and no distortion."""
    if not hasattr(info, "distortion_model"):
        raise ValueError("it is no CameraInfo")
    k, p, d = ([*map(float, getattr(info, n if hasattr(info, n) else n.upper()))] for n in "kpd")  # ROS 1
    is_rectified = "image_rect" in image_topic and p[0] > 0
    fx, ppx, fy, ppy = (p[0], p[2], p[5], p[6]) if is_rectified else (k[0], k[2], k[4], k[5])
    model = "none" if is_rectified else _LENSES.get(info.distortion_model)
    if model is None or (any(d[5:]) and not is_rectified):
        raise ValueError(f"its distortion is {info.distortion_model}, which a dataset cannot state")
    lens = {"width": info.width, "height": info.height, "fx": fx, "fy": fy, "ppx": ppx, "ppy": ppy}
    try:
        return msgspec.convert(lens | {"model": model, "coeffs": [] if is_rectified else d[:5]}, Intrinsics)
    except msgspec.ValidationError as error:
        raise ValueError("its camera is not calibrated") from error
