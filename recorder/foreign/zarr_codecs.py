"""A chunk's bytes to its values, in zarr format 2. Nothing is ever unpickled."""

import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recorder.schema.errors import DatasetError
from recorder.store.whole.codecs import get_codec

_TEXT = ("vlen-utf8", "vlen-bytes", "json2", "msgpack2")


class Pipeline:
    """`configs` are numcodecs configurations in the order of encoding; `axes` is the order on disk."""

    def __init__(
        self,
        configs: Sequence[dict[str, Any]],
        dtype: np.dtype[Any],
        shape: Sequence[int],
        axes: Sequence[int],
    ) -> None:
        self._codecs = [(c["id"], get_codec(c)) for c in reversed(configs)]
        if dtype.hasobject and not any(name in _TEXT for name, _ in self._codecs):
            raise DatasetError("it holds Python objects other than text, which are never loaded")
        self._dtype, self._shape = dtype, [shape[axis] for axis in axes]
        self._axes = np.argsort(axes).tolist()

    def decode(self, data: Any) -> NDArray[Any]:
        from numcodecs.compat import ensure_contiguous_ndarray

        for name, codec in self._codecs:
            # These decoders trust the header, or pad what is missing.
            if name == "blosc" and struct.unpack_from("<I", data, 12)[0] > len(data):
                raise ValueError("it is cut short")
            if name == "imagecodecs_jpeg" and b"\xff\xd9" not in bytes(data[-64:]):
                raise ValueError("it is cut short")
            data = codec.decode(data)
        if self._dtype.hasobject:
            values = np.asarray(data, object)
        else:
            values = ensure_contiguous_ndarray(data).view(np.uint8).view(self._dtype)
        if values.size != math.prod(self._shape):
            raise ValueError(f"it holds {values.size} values instead of {math.prod(self._shape)}")
        return values.reshape(self._shape).transpose(self._axes)
