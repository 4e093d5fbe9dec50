"""One patient's forecast as a sheet of slices."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from PIL import Image, ImageDraw, ImageFont

from tcd_fast.data import grid
from tcd_fast.forecast.batch import Result

SHOWN_SLICES = (2, 4, 6, 8, 10, 12)
ZOOM = 2
TILE_HEIGHT, TILE_WIDTH = (ZOOM * length for length in grid.PLANE)
LEFT, TOP, RIGHT, BOTTOM = 96, 64, 84, 34


class Strip(NamedTuple):
    label: str
    slab: grid.Image
    colours: str
    low: float
    high: float


def draw_forecast(result: Result, title: str, footnote: str) -> Image.Image:
    """Rows for screening, expected image, first draw and change. The right side is on the left."""
    strips = _strips(result)
    width = LEFT + len(SHOWN_SLICES) * TILE_WIDTH + RIGHT
    sheet = Image.new("RGB", (width, TOP + len(strips) * TILE_HEIGHT + BOTTOM), "black")
    pen = ImageDraw.Draw(sheet)
    pen.font = ImageFont.load_default(14)
    pen.text((10, 10), title, font=ImageFont.load_default(17))
    pen.text((10, sheet.height - 10), footnote, "lightgray", anchor="ld")
    for column, index in enumerate(SHOWN_SLICES):
        x = LEFT + column * TILE_WIDTH
        pen.text((x + TILE_WIDTH // 2, TOP - 4), f"slice {grid.FIRST_SLICE + index}", anchor="md")
        pen.text((x + 12, TOP - 4), "R", "gray", anchor="ld")
        pen.text((x + TILE_WIDTH - 12, TOP - 4), "L", "gray", anchor="rd")
    for row, strip in enumerate(strips):
        y = TOP + row * TILE_HEIGHT
        pen.multiline_text((10, y + TILE_HEIGHT // 2), strip.label, anchor="lm")
        slices = np.hstack(list(strip.slab[list(SHOWN_SLICES)]))
        sheet.paste(_colour(strip, slices, (width - LEFT - RIGHT, TILE_HEIGHT)), (LEFT, y))
        ramp = np.linspace(strip.high, strip.low, TILE_HEIGHT)[:, None]
        sheet.paste(_colour(strip, ramp, (12, TILE_HEIGHT - 32)), (width - RIGHT + 12, y + 16))
        for share in (0, 0.5, 1):
            at = (width - RIGHT + 30, y + 16 + share * (TILE_HEIGHT - 32))
            pen.text(at, f"{strip.high + share * (strip.low - strip.high):g}", anchor="lm")
    return sheet


def thumbnail(sheet: Image.Image, width: int) -> Image.Image:
    """The middle slice of each of a sheet's rows but the change, side by side."""
    x = LEFT + SHOWN_SLICES.index(6) * TILE_WIDTH
    tops = range(TOP, sheet.height - BOTTOM - TILE_HEIGHT, TILE_HEIGHT)
    tiles = np.hstack([np.asarray(sheet)[y : y + TILE_HEIGHT, x : x + TILE_WIDTH] for y in tops])
    return Image.fromarray(tiles).resize((width, width * TILE_HEIGHT // tiles.shape[1]))


def _strips(result: Result) -> list[Strip]:
    screening, expected = result.screening.core, result.forecast.expected
    scale = ("turbo", 0, float(np.ceil(2 * max(screening.max(), expected.max())) / 2))
    return [
        Strip("Screening", screening, *scale),
        Strip("Expected\nin a year", expected, *scale),
        *(Strip("One\npossible\nscan", draw, *scale) for draw in result.forecast.draws[:1]),
        Strip("Expected\nminus\nscreening", expected - screening, "RdBu_r", -1, 1),
    ]


def _colour(strip: Strip, values: np.ndarray, size: Sequence[int]) -> Image.Image:
    levels = np.clip((values - strip.low) / (strip.high - strip.low), 0, 1) * 255
    image = Image.fromarray(levels.round().astype(np.uint8)).resize((size[0], size[1]))
    image.putpalette(colormaps[strip.colours](np.arange(256), bytes=True)[:, :3].tobytes())
    return image
