"""One patient's page."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from tcd_fast.doses.course import MONTHS
from tcd_fast.forecast.prediction import Prediction
from tcd_fast.formats import grid
from tcd_fast.formats.grid import Image
from tcd_fast.imaging.names import MEASURES
from tcd_fast.imaging.regions import asymmetry
from tcd_fast.model.association import described
from tcd_fast.model.run import Run
from tcd_fast.report.chart import Chart, Line, line_chart
from tcd_fast.report.pages import write_page
from tcd_fast.report.slices import CHANGE, UNCERTAINTY, Scale, outline, panel, uptake_scale

# The label of the patient's own doses. The second is for when a scenario has taken the first.
OWN_DOSES = "as given", "the patient's own"
PICTURED = 4  # The most horizons whose images are shown. Scenarios get half as many each.
TICK_MONTHS = 3

Predictions = Mapping[str, Sequence[Prediction]]  # By scenario, then by horizon.


def write_patient(
    path: Path,
    run: Run,
    subject: str,
    predictions: Predictions,
    *,
    followup: Image | None = None,
    simulated: bool,
) -> None:
    """`followup` is the true scan at the last horizon."""
    label = next(label for label in OWN_DOSES if label not in predictions)
    named = {name or label: own for name, own in predictions.items()}
    suffixes = {name: f": {name}" * (list(predictions) != [""]) for name in named}
    last = next(iter(named.values()))[-1]
    history, truth = last.prospect.history, None
    if followup is not None:
        truth = dict(zip(MEASURES, history.regions.ratios(followup).tolist(), strict=True))
    groups = _slabs(run, named, suffixes, followup)
    write_page(
        path,
        "patient.html",
        simulated,
        subject=subject,
        groups={scale: [panel(*item, scale) for item in items] for scale, items in groups.items()},
        outline=outline(history.regions),
        first_slice=grid.FIRST_SLICE,
        predictions=named,
        suffixes=suffixes,
        flags=_flags(named, suffixes),
        truth=truth,
        true_asymmetry=truth and asymmetry(truth),
        association=described(run.associations),
        trust=run.manifest.trust,
        calibrated_on=run.calibration.patients,
        denoised=run.manifest.config.has_two_levels,
        scans=len(history),
        covariates={name: history.covariates.get(name) for name in run.covariates},
        trajectories={name: _trajectory(named, name, truth) for name in MEASURES},
        doses=_doses(named),
    )


def origin_name(run: Run) -> str:
    """What a picture of change is measured from."""
    return "month 0" if run.manifest.config.has_two_levels else "screening"


def _slabs(
    run: Run, named: Predictions, suffixes: Mapping[str, str], followup: Image | None
) -> dict[Scale, list[tuple[str, Image]]]:
    prospect, origin = next(iter(named.values()))[0].prospect, origin_name(run)
    images = [
        ("Latest scan" if len(prospect.history) > 1 else "Screening", prospect.history.latest)
    ]
    if run.manifest.config.has_two_levels:
        images.append(("Month 0, without noise", prospect.present))
    draws, changes, errors = [], [], []
    for name, predictions in named.items():
        for prediction in _pictured(predictions, len(named)):
            own, when = prediction.images, f"month {prediction.month}{suffixes[name]}"
            if prediction.month:
                images.append((f"Expected, {when}", own.expected))
                change = own.expected - prediction.prospect.present
                changes.append((f"Expected − {origin}, {when}", change))
        draws += [(f"One possible scan, {when}", draw) for draw in own.draws[:1]]
        if own.sd is not None:
            errors.append((f"SD of {own.drawn} draws, {when}", own.sd))
        else:
            errors.append(
                (
                    f"Typical error at a first follow-up{suffixes[name]}",
                    run.calibration.voxel_error(own.expected),
                )
            )
    images += draws
    if followup is not None:
        images.append(("True follow-up", followup))
        changes.append((f"True − {origin}", followup - prospect.present))
    groups = {
        uptake_scale(*(slab for _, slab in images)): images,
        CHANGE: changes,
        UNCERTAINTY: errors,
    }
    return {scale: items for scale, items in groups.items() if items}


def _pictured(predictions: Sequence[Prediction], scenarios: int) -> list[Prediction]:
    count = PICTURED if scenarios == 1 else PICTURED // 2
    chosen = np.unique(np.linspace(0, len(predictions) - 1, count).round())
    return [predictions[int(index)] for index in chosen]


def _flags(named: Predictions, suffixes: Mapping[str, str]) -> dict[str, list[str]]:
    """By heading. What holds for every forecast is said once."""
    every = [prediction.flags for own in named.values() for prediction in own]
    flags = {
        "Flagged": (common := [flag for flag in every[0] if all(flag in own for own in every)])
    }
    for name, predictions in named.items():
        for prediction in _pictured(predictions, len(named)):
            own = [flag for flag in prediction.flags if flag not in common]
            flags[f"Flagged at month {prediction.month}{suffixes[name]}"] = own
    return {heading: sentences for heading, sentences in flags.items() if sentences}


def _trajectory(named: Predictions, measure: str, truth: Mapping[str, float] | None) -> Chart:
    column, lines = MEASURES.index(measure), {}
    for name, predictions in named.items():
        months, *figures = predictions[0].prospect.trajectory
        horizons = [prediction.month for prediction in predictions]
        shown = months <= max(horizons[-1], MONTHS)
        expected, low, high = (values[shown, column] for values in figures)
        lines[name if len(named) > 1 else "expected"] = Line(
            months[shown], expected, (low, high), horizons
        )
    history = predictions[0].prospect.history
    times = list(history.months - history.months[-1])
    measured = list(history.regions.ratios(history.scans[:, grid.CORE])[:, column])
    if truth:
        times, measured = [*times, horizons[-1]], [*measured, truth[measure]]
    lines["(measured)"] = Line(times, measured, joined=False)  # No scenario can have that name.
    return line_chart("Month", "Binding ratio", lines, TICK_MONTHS)


def _doses(named: Predictions) -> Chart | None:
    lines = {}
    for name, predictions in named.items():
        history = predictions[0].prospect.history
        doses = history.doses[: history.now + predictions[-1].month]
        if np.isfinite(doses).any():
            months = np.arange(len(doses)) + 1 - history.now
            lines[name] = Line(months, doses, marked=None if len(doses) <= 2 * MONTHS else [])
    return line_chart("Month", "LEDD (mg a day)", lines, TICK_MONTHS) if lines else None
