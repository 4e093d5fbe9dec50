"""The geometry of a small line chart, which a template draws as SVG."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

WIDTH, HEIGHT = 400, 150  # Of the plotting area.

Points = list[tuple[float, float]]
Values = Sequence[float] | np.ndarray


class Line(NamedTuple):
    """A `y` that is NaN leaves a gap."""

    x: Values
    y: Values
    band: tuple[Values, Values] | None = None  # Low and high.
    marked: Values | None = None  # The `x` that get a dot: by default, all.
    joined: bool = True


class Drawn(NamedTuple):
    stretches: list[Points]
    dots: Points
    band: Points  # Its outline.


class Chart(NamedTuple):
    x_label: str
    y_label: str
    x_ticks: list[tuple[float, str]]  # Position and text.
    y_ticks: list[tuple[float, str]]
    lines: dict[str, Drawn]


def line_chart(x_label: str, y_label: str, lines: Mapping[str, Line], x_unit: int = 1) -> Chart:
    """The vertical axis takes in zero. Ticks along the other are multiples of `x_unit`."""
    xs = np.concatenate([line.x for line in lines.values()])
    ys = np.concatenate([y for line in lines.values() for y in (line.y, *(line.band or ()), [0])])
    spacing = MaxNLocator(6, integer=True, steps=[1, 2, 4, 8, 10])
    ends = xs.min() / x_unit, max(xs.max() / x_unit, xs.min() / x_unit + 1)
    x_ticks = x_unit * np.asarray(spacing.tick_values(*ends))
    y_ticks = np.asarray(MaxNLocator(4).tick_values(np.nanmin(ys), np.nanmax(ys) or 1))

    def across(values: Values) -> list[float]:
        return np.interp(np.array(values), x_ticks[[0, -1]], [0, WIDTH]).round(1).tolist()

    def down(values: Values) -> list[float]:
        return np.interp(np.array(values), y_ticks[[0, -1]], [HEIGHT, 0]).round(1).tolist()

    def draw(line: Line) -> Drawn:
        points = np.column_stack([across(line.x), down(line.y)])
        known = np.isfinite(line.y)
        runs = np.ma.clump_unmasked(np.ma.masked_invalid(line.y)) if line.joined else []
        dots = points[known & np.isin(line.x, line.x if line.marked is None else line.marked)]
        low, high = (
            list(zip(across(line.x), down(y), strict=False)) for y in line.band or ([], [])
        )
        return Drawn([points[run].tolist() for run in runs], dots.tolist(), low + high[::-1])

    return Chart(
        x_label,
        y_label,
        list(zip(across(x_ticks), map("{:g}".format, x_ticks), strict=True)),
        list(zip(down(y_ticks), map("{:g}".format, y_ticks), strict=True)),
        {name: draw(line) for name, line in lines.items()},
    )
