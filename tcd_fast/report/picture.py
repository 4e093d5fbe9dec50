"""One patient's forecast as a sheet of slices."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tcd_fast.forecast.prediction import Prediction
from tcd_fast.formats import grid
from tcd_fast.report.slices import CHANGE, Scale, uptake_scale

SHOWN_SLICES = (2, 4, 6, 8, 10, 12)
ZOOM = 2
TILE_HEIGHT, TILE_WIDTH = (ZOOM * length for length in grid.PLANE)
LEFT, TOP, RIGHT, BOTTOM = 96, 64, 84, 34


class Strip(NamedTuple):
    label: str
    slab: grid.Image
    scale: Scale


def draw_forecast(name: str, prediction: Prediction, origin: str, footnote: str) -> Image.Image:
    """The scan, the expected image, the first draw and the change from `origin`, a row each."""
    ratio, strips, dose = (
        prediction.ratios["striatum"],
        _strips(prediction, origin),
        prediction.mean_dose,
    )
    ledd = "LEDD unknown" if dose is None else f"mean LEDD {dose:.0f} mg a day"
    title = (
        f"{name}     {ledd}     striatal"
        f" binding ratio {ratio.screening:.2f}, expected {ratio.expected:.2f} (90%: {ratio.low:.2f}"
        f" to {ratio.high:.2f}){'     FLAGGED: SEE THE REPORT' * bool(prediction.flags)}"
    )
    width = LEFT + len(SHOWN_SLICES) * TILE_WIDTH + RIGHT
    sheet = Image.new("RGB", (width, TOP + len(strips) * TILE_HEIGHT + BOTTOM), "black")
    pen = ImageDraw.Draw(sheet)
    pen.font = ImageFont.load_default(14)
    pen.text((10, 10), title, font=ImageFont.load_default(17))
    pen.text(
        (10, sheet.height - 10),
        f"Uptake relative to occipital. {footnote}",
        "lightgray",
        anchor="ld",
    )
    for column, index in enumerate(SHOWN_SLICES):
        x = LEFT + column * TILE_WIDTH
        pen.text((x + TILE_WIDTH // 2, TOP - 4), f"slice {grid.FIRST_SLICE + index}", anchor="md")
        pen.text((x + 12, TOP - 4), "R", "gray", anchor="ld")
        pen.text((x + TILE_WIDTH - 12, TOP - 4), "L", "gray", anchor="rd")
    for row, strip in enumerate(strips):
        y = TOP + row * TILE_HEIGHT
        pen.multiline_text((10, y + TILE_HEIGHT // 2), strip.label, anchor="lm")
        slices = np.hstack(list(strip.slab[list(SHOWN_SLICES)]))
        sheet.paste(coloured(slices, strip.scale, (width - LEFT - RIGHT, TILE_HEIGHT)), (LEFT, y))
        low, high = strip.scale.low, strip.scale.high
        ramp = np.linspace(high, low, TILE_HEIGHT)[:, None]
        sheet.paste(
            coloured(ramp, strip.scale, (12, TILE_HEIGHT - 32)), (width - RIGHT + 12, y + 16)
        )
        for share in (0, 0.5, 1):
            at = (width - RIGHT + 30, y + 16 + share * (TILE_HEIGHT - 32))
            pen.text(at, f"{high + share * (low - high):g}", anchor="lm")
    return sheet


def thumbnail(path: Path, width: int) -> Image.Image:
    """The middle slice of each of a sheet's rows but the change, side by side."""
    sheet = Image.open(path)
    x = LEFT + SHOWN_SLICES.index(6) * TILE_WIDTH
    tops = range(TOP, sheet.height - BOTTOM - TILE_HEIGHT, TILE_HEIGHT)
    tiles = np.hstack([np.asarray(sheet)[y : y + TILE_HEIGHT, x : x + TILE_WIDTH] for y in tops])
    return Image.fromarray(tiles).resize((width, width * TILE_HEIGHT // tiles.shape[1]))


def coloured(values: np.ndarray, scale: Scale, size: tuple[int, int] | None = None) -> Image.Image:
    image = Image.fromarray(scale.levels(values))
    image = image.resize(size or image.size)
    image.putpalette((255 * scale.palette(256)).round().astype(np.uint8).tobytes())
    return image


def _strips(prediction: Prediction, origin: str) -> list[Strip]:
    prospect, expected = prediction.prospect, prediction.images.expected
    scale = uptake_scale(scan := prospect.history.latest, expected)
    return [
        Strip("Latest\nscan" if len(prospect.history) > 1 else "Screening", scan, scale),
        Strip(f"Expected at\nmonth {prediction.month}", expected, scale),
        *(Strip("One\npossible\nscan", draw, scale) for draw in prediction.images.draws[:1]),
        Strip(f"Expected\nminus\n{origin}", expected - prospect.present, CHANGE),
    ]
