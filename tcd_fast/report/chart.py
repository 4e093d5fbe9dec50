"""The geometry of a small line chart, which a template draws as SVG."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

WIDTH, HEIGHT = 400, 150  # Of the plotting area.


class Chart(NamedTuple):
    x_label: str
    y_label: str
    x_ticks: list[tuple[float, str]]  # Position and text.
    y_ticks: list[tuple[float, str]]
    lines: dict[str, list[tuple[float, float]]]


def line_chart(
    x_label: str, x: Sequence[float], y_label: str, lines: Mapping[str, Sequence[float]]
) -> Chart:
    """The vertical axis starts at zero."""
    x_ticks = np.asarray(MaxNLocator(6, integer=True).tick_values(min(x), max(*x, min(x) + 1)))
    y_ticks = np.asarray(MaxNLocator(4).tick_values(0, max(map(max, lines.values())) or 1))

    def across(values: Sequence[float] | np.ndarray) -> list[float]:
        return np.interp(np.array(values), x_ticks[[0, -1]], [0, WIDTH]).round(1).tolist()

    def down(values: Sequence[float] | np.ndarray) -> list[float]:
        return np.interp(np.array(values), y_ticks[[0, -1]], [HEIGHT, 0]).round(1).tolist()

    return Chart(
        x_label,
        y_label,
        list(zip(across(x_ticks), map("{:g}".format, x_ticks), strict=True)),
        list(zip(down(y_ticks), map("{:g}".format, y_ticks), strict=True)),
        {name: list(zip(across(x), down(y), strict=True)) for name, y in lines.items()},
    )
