"""The calibration board as a page to print."""

from pathlib import Path

from PIL import Image, ImageDraw

from recorder.schema.errors import UserError
from recorder.store.whole.bulk import replacing
from recorder.vision.board import SQUARE_M, SQUARES, pattern

_PX_A_MM = 16
_PAGE_MM = (279, 210)  # what A4 and Letter both hold
_TOP_MM, _LINE_SQUARES = 9, 5


def write_board(file: Path) -> None:
    if (suffix := file.suffix.lower()) not in (".pdf", ".png"):
        raise UserError(f"{file} is no PDF or PNG.", fix="Give a name such as board.pdf.")
    if file.exists():
        raise UserError(f"{file} already exists, and it is never overwritten.", fix="Choose a new --out.")
    dpi = _PX_A_MM * 25.4
    try:
        with replacing(file) as new:
            _page().save(new, suffix[1:], dpi=(dpi, dpi))
    except OSError as error:
        raise UserError(f"Cannot write {file}: {error.strerror}.", fix="Choose another --out.") from error


def _page() -> Image.Image:
    square_px = round(SQUARE_M * 1000 * _PX_A_MM)
    page = Image.new("1", (_PAGE_MM[0] * _PX_A_MM, _PAGE_MM[1] * _PX_A_MM), "white")
    left, top = (page.width - SQUARES[0] * square_px) // 2, _TOP_MM * _PX_A_MM
    page.paste(Image.fromarray(pattern(square_px)).convert("1"), (left, top))
    draw, y = ImageDraw.Draw(page), top + SQUARES[1] * square_px + 10 * _PX_A_MM
    draw.line((left, y, left + _LINE_SQUARES * square_px, y), "black", 4)
    for x in (left, left + _LINE_SQUARES * square_px):
        draw.line((x, y - 2 * _PX_A_MM, x, y + 2 * _PX_A_MM), "black", 4)
    text = (
        f"Print at actual size. This line should be {_LINE_SQUARES * SQUARE_M * 1000:g} mm. If it is "
        f"not, divide its length by {_LINE_SQUARES} and give that to calibrate cameras as --square-mm."
    )
    draw.text((left, y + 3 * _PX_A_MM), text, "black", font_size=3 * _PX_A_MM)
    return page
