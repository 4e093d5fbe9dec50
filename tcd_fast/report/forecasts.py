"""The folder that `sample` writes: a folder for each patient, a table and an index."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tcd_fast.forecast.batch import PatientForecast
from tcd_fast.forecast.output import write_images
from tcd_fast.forecast.prediction import Prediction
from tcd_fast.forecast.settings import Settings
from tcd_fast.formats.subjects import subject_folder
from tcd_fast.formats.tables import write_table
from tcd_fast.imaging.names import MEASURES, NUCLEI
from tcd_fast.model.association import described
from tcd_fast.model.run import Run
from tcd_fast.report.pages import INDEX_FILE, notice, write_page
from tcd_fast.report.patient import origin_name, write_patient
from tcd_fast.report.picture import draw_forecast

TABLE_FILE, DRAWS_FILE = "forecasts.csv", "draws.csv"
RATIO_PARTS = (
    "screening",
    "month0",
    "expected",
    "low",
    "high",
    "change",
    "change_low",
    "change_high",
)
FIGURES = (
    *(f"{measure}_{part}" for measure in MEASURES for part in RATIO_PARTS),
    *(f"{nucleus}_asymmetry_{when}" for when in ("screening", "expected") for nucleus in NUCLEI),
)


@dataclass(frozen=True)
class ForecastRow:
    """A row of forecasts.csv: a patient under one regimen at one horizon, or with no forecast."""

    subject: str
    scenario: str = ""
    months: int | None = None
    error: str = ""
    flags: list[str] = field(default_factory=list)
    mean_ledd: float | None = None
    figures: dict[str, float] = field(default_factory=dict)  # By the names in FIGURES.
    draws: list[list[float]] = field(default_factory=list)  # Each one's MEASURES.
    page: str = ""  # Relative to the output folder.
    picture: str = ""


def write_result(
    folder: Path, result: PatientForecast, run: Run, settings: Settings
) -> list[ForecastRow]:
    """Fills `folder`, which is to take the patient's folder name."""
    patient, subject = result.patient, result.patient.request.subject
    name, simulated = subject_folder(subject), run.manifest.simulated or patient.latest.simulated
    page, picture, rows = f"{name}_report.html", f"{name}_forecast.png", []
    for scenario, predictions in result.predictions.items():
        for prediction in predictions:
            write_images(folder, patient, scenario, prediction, settings, run.manifest.simulated)
            rows.append(_row(subject, scenario, prediction, f"{name}/{page}", f"{name}/{picture}"))
    write_patient(folder / page, run, subject, result.predictions, simulated=simulated)
    scenario, predictions = next(iter(result.predictions.items()))
    sheet = draw_forecast(
        f"{name}  {scenario}", predictions[-1], origin_name(run), notice(simulated)
    )
    sheet.save(folder / picture, compress_level=1)
    return rows


def write_index(out: Path, entries: Sequence[ForecastRow], run: Run) -> None:
    whose = ["subject", "scenario", "months"]
    rows = (
        [
            *(e.subject, e.scenario, e.months, e.error, " ".join(e.flags), e.mean_ledd),
            *map(e.figures.get, FIGURES),
            *(e.page, e.picture),
        ]
        for e in entries
    )
    draws = (
        [e.subject, e.scenario, e.months, number, *ratios]
        for e in entries
        for number, ratios in enumerate(e.draws, 1)
    )
    write_table(out / DRAWS_FILE, [*whose, "draw", *MEASURES], draws)
    header = [*whose, "error", "flags", "mean_ledd", *FIGURES, "page", "picture"]
    write_table(out / TABLE_FILE, header, rows)
    write_page(
        out / INDEX_FILE,
        "forecasts.html",
        run.manifest.simulated,
        entries=entries,
        measures=MEASURES,
        association=described(run.associations),
    )


def _row(
    subject: str, scenario: str, prediction: Prediction, page: str, picture: str
) -> ForecastRow:
    values, dose = [], prediction.mean_dose
    for r in prediction.ratios.values():
        values += [r.screening, r.month0, r.expected, r.low, r.high, r.change, *r.change_interval]
    for nuclei in prediction.asymmetry.values():
        values += nuclei.values()
    return ForecastRow(
        subject,
        scenario,
        prediction.month,
        flags=prediction.flags,
        mean_ledd=dose and round(dose, 4),
        figures={name: round(value, 4) for name, value in zip(FIGURES, values, strict=True)},
        draws=prediction.draw_ratios.round(4).tolist(),
        page=page,
        picture=picture,
    )
