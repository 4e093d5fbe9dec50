"""The folder that `sample` writes: images and a picture for each patient, a table and a page."""

from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import jinja2

from tcd_fast.data.patients import LeftOut
from tcd_fast.data.tables import write_table
from tcd_fast.forecast.batch import Result
from tcd_fast.forecast.output import write_images
from tcd_fast.parallel import map_ahead
from tcd_fast.report.picture import draw_forecast

TABLE_FILE = "forecasts.csv"
PAGE_FILE = "index.html"


class Entry(NamedTuple):
    """A row of forecasts.csv."""

    subject: str
    error: str = ""
    mean_ledd: float | None = None
    roi_sbr_screening: float | None = None
    roi_sbr_expected: float | None = None
    picture: str = ""


def write_forecasts(
    out: Path, results: Iterable[Result | LeftOut], simulated: bool, burst: int
) -> list[Entry]:
    """Files are written on other threads while `results` computes its next `burst` of them."""
    notice = "The model was trained on simulated patients. " * simulated + (
        "Research use only. Doses enter as an association, not as an effect of treatment."
    )

    def write(result: Result | LeftOut) -> Entry:
        if isinstance(result, LeftOut):
            return Entry(result.subject, result.reason)
        folder = write_images(out, result, simulated)
        dose = fmean(result.request.doses)
        slabs = (result.screening.core, result.forecast.expected)
        before, after = (round(result.screening.binding_ratio(slab), 4) for slab in slabs)
        title = (
            f"{folder.name}     mean LEDD {dose:.0f} mg a day     "
            f"ROI binding ratio {before:.2f}, expected {after:.2f}"
        )
        picture = f"{folder.name}/{folder.name}_forecast.png"
        sheet = draw_forecast(result, title, f"Uptake relative to occipital. {notice}")
        sheet.save(out / picture, compress_level=1)
        return Entry(result.request.subject, "", round(dose, 2), before, after, picture)

    entries = list(map_ahead(write, results, burst))
    if (
        len(entries) == 1 and entries[0].error
    ):  # Nothing to keep: leave the folder free for a retry.
        return entries
    write_table(out / TABLE_FILE, Entry._fields, entries)
    template = files(__package__).joinpath("forecasts.html").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True).render(entries=entries, notice=notice)
    (out / PAGE_FILE).write_text(page, encoding="utf-8")
    return entries
