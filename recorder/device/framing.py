"""The part of a camera's image that is stored, and at what size."""

from dataclasses import dataclass
from typing import Any

import msgspec

from recorder.device.settings import CameraSettings
from recorder.media.resizing import middle, scaled
from recorder.schema.cameras import Intrinsics, reframed


@dataclass(frozen=True)
class Framing:
    """A camera's `crop` and `store_size`, checked against the size that it captures."""

    captured: tuple[int, int]  # sizes are (width, height), as in the rig file
    region: tuple[int, int, int, int]  # x, y, width, height
    size: tuple[int, int]
    intrinsics: Intrinsics | None = None  # the rig's own

    @classmethod
    def of(cls, settings: CameraSettings, options: Any) -> "Framing":
        """Raises ValueError, which starts with the key at fault."""
        captured = options.width, options.height
        x, y, width, height = settings.crop or (0, 0, *captured)
        if x + width > captured[0] or y + height > captured[1]:
            raise ValueError(
                f"crop: {[x, y, width, height]} reaches outside the {captured[0]}x{captured[1]} image. "
                "Give [x, y, width, height], from its top left corner."
            )
        size = settings.store_size or (width, height)
        if size[0] > width or size[1] > height:
            raise ValueError(
                f"store_size: {list(size)} is larger than the {width}x{height} image. "
                "Give a [width, height] that fits in it."
            )
        if settings.codec == "h264" and (size[0] % 2 or size[1] % 2):
            raise ValueError(
                f"codec: h264 needs even sides, and the stored image is {size[0]}x{size[1]}. "
                "Choose even ones with crop or store_size."
            )
        if (lens := settings.intrinsics) and (lens.width, lens.height) != captured:
            raise ValueError(
                f"intrinsics: are for {lens.width}x{lens.height}, not {captured[0]}x{captured[1]}. "
                "Remove them, and run `recorder calibrate cameras --write` again."
            )
        rows, columns = middle((height, width), size[::-1])
        region = x + columns.start, y + rows.start, columns.stop - columns.start, rows.stop - rows.start
        return cls(captured, region, size, lens)

    def apply(self, image: Any) -> Any:
        """Crop and resize an RGB or a depth image."""
        x, y, width, height = self.region
        return scaled(image[y : y + height, x : x + width], self.size[::-1])

    def describe(self, info: dict[str, Any]) -> dict[str, Any]:
        """A driver's facts, with `intrinsics` for the stored image. Whole coordinates are pixel centres."""
        if self.intrinsics:
            info = info | {"intrinsics": msgspec.to_builtins(self.intrinsics)}
        return info if self.size == self.captured else reframed(info, self.region, self.size)

    def as_captured(self, stored: Intrinsics) -> Intrinsics:
        """The lens of the whole image, from one that was measured in the stored image."""
        x, y, width, height = self.region
        across, down = width / self.size[0], height / self.size[1]
        return msgspec.structs.replace(
            stored,
            width=self.captured[0],
            height=self.captured[1],
            fx=round(stored.fx * across, 3),
            fy=round(stored.fy * down, 3),
            ppx=round((stored.ppx + 0.5) * across - 0.5 + x, 3),
            ppy=round((stored.ppy + 0.5) * down - 0.5 + y, 3),
            coeffs=tuple(round(value, 6) for value in stored.coeffs),
        )
