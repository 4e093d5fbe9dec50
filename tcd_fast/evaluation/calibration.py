"""Measures a trained model's errors, and the range of its training patients."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import ndtri, stdtrit

from tcd_fast.choices import MAX_HORIZON
from tcd_fast.cohort.history import History
from tcd_fast.cohort.readings import Readings
from tcd_fast.doses.course import MONTHS
from tcd_fast.errors import InputError
from tcd_fast.forecast.drawer import Drawer
from tcd_fast.forecast.predictor import Predictor, Question
from tcd_fast.formats.grid import Matrix
from tcd_fast.imaging.levels import with_striatum
from tcd_fast.imaging.quality_features import LABELS, measure_features
from tcd_fast.model.calibration import COVERAGE, Calibration, error_scale
from tcd_fast.model.progression import Progression, to_z
from tcd_fast.model.two_level import TwoLevelModel
from tcd_fast.runtime.threads import map_ahead

ENOUGH = 10  # Intervals rest on the errors of at least this many patients, if there are so many.
OPTIMISM = 2  # About how many coefficients are fitted to one level at one visit.
FOLLOWED = 3  # A horizon is inside the training data if this many patients were followed so long.
UPTAKE_BINS = (0.1, 0.3, 0.6, 0.85, 1.2, 1.6, 2.2)


def calibrate(
    drawer: Drawer,
    trust: float,
    training: Sequence[History],
    validation: Sequence[History],
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> Calibration:
    misses, sums = _first_misses(Predictor(drawer, Calibration(), trust), validation, on_progress)
    if not np.isfinite(np.array(misses)).all() or not np.isfinite(sums).all():
        raise InputError("the model's forecasts are not finite, so it cannot be calibrated")
    (voxels, uptake, squares), model = sums[:, sums[0] > 0], drawer.model
    two_levels = isinstance(model, TwoLevelModel)
    features = [
        measure_features(core, patient.regions)
        for patient in training
        for core in patient.cores[: None if two_levels else 1]
    ]
    found = Calibration(
        voxel_errors=list(zip(uptake / voxels, np.sqrt(squares / voxels), strict=True)),
        features={name: _range(np.array([scan[name] for scan in features])) for name in LABELS},
    )
    if isinstance(model, TwoLevelModel):
        readings = list(map_ahead(Readings.of, [*training, *validation]))
        found.patients, found.spread = len(readings), measure_spread(model.progression, readings)
        spans = sorted(patient.months[-1] for patient in training)
        found.longest_months = math.ceil(spans[-FOLLOWED:][0])
    else:
        if len(misses) < ENOUGH:
            misses += _training_misses(training, trust)[: ENOUGH - len(misses)]
        doses = np.array([patient.doses[:MONTHS] for patient in training])
        found.patients, found.half_widths = len(misses), half_widths(misses)
        found.yearly_dose, found.monthly_dose = _range(doses.mean(1)), _range(doses)
    return found


def measure_spread(progression: Progression, patients: Sequence[Readings]) -> float:
    """By how much level 1's intervals must widen to cover 90%, with each patient counting once.

    With few patients their errors count for less, and are too small: level 1 was fitted to them.
    """
    errors, weights = [], []
    for patient in patients:
        own = []
        for count in range(1, len(patient)):
            ahead = patient.months[count:] - patient.months[count - 1]
            ahead = ahead[ahead <= MAX_HORIZON]
            outlook = progression.outlook(patient.first(count), ahead)
            seen, expected = map(
                with_striatum, (patient.levels[count:][: len(ahead)], outlook.expected)
            )
            own += (np.abs(to_z(seen) - to_z(expected)) / outlook.deviations()).ravel().tolist()
        errors += own
        weights += [1 / max(len(own), 1)] * len(own)
    if not errors:
        return 1
    reach = np.quantile(errors, COVERAGE, weights=weights, method="inverted_cdf")
    total = len(patients) + ENOUGH
    measured = float(reach / ndtri(0.5 + COVERAGE / 2)) ** (len(patients) / total)
    return measured * (1 + OPTIMISM / total)


def half_widths(misses: Sequence[Matrix]) -> list[float]:
    """Student's prediction intervals, with the two sides of a nucleus pooled.

    With few patients they are steadier than a quantile, and at 90% they barely depend on the tails.
    """
    variances = np.square(misses).mean(0)
    variances[:4] = variances[:4].reshape(2, 2).mean(1).repeat(2)
    return (stdtrit(len(misses), (1 + COVERAGE) / 2) * np.sqrt(variances)).tolist()


def _first_misses(
    predictor: Predictor, patients: Sequence[History], on_progress: Callable[[int, int], None]
) -> tuple[list[Matrix], Matrix]:
    """On each first follow-up: the scaled misses of the ratios, and sums over voxels by uptake."""
    misses: list[Matrix] = []
    sums, size = np.zeros((3, len(UPTAKE_BINS) + 1)), predictor.drawer.slabs
    for start in range(0, len(patients), size):
        part = patients[start : start + size]
        questions = [Question(p.first(1), [p.first(1).ahead], "") for p in part]
        for patient, (prospect,) in zip(part, predictor.prospects(questions), strict=True):
            image = prospect.expected(min(patient.first(2).now, MAX_HORIZON))
            expected, seen = patient.regions.ratios(np.stack([image, later := patient.cores[1]]))
            misses.append((seen - expected) / error_scale(expected))
            uptake = image.ravel()
            bins, squares = np.digitize(uptake, UPTAKE_BINS), (later.ravel() - uptake) ** 2
            sums += [np.bincount(bins, term, sums.shape[1]) for term in (None, uptake, squares)]
        on_progress(len(misses), len(patients))
    return misses, sums


def _training_misses(training: Sequence[History], trust: float) -> list[Matrix]:
    """Stand-ins for validation patients, of whom one or two give intervals of any width.

    The model has seen these patients, so each is forecast from the mean change of the others. That
    is about as good as a model fitted to so few.
    """
    ratios = np.array([patient.regions.ratios(patient.cores) for patient in training])
    before, after = ratios[:, 0], ratios[:, 1]
    changes = (after - before) / error_scale(before)
    usual = (changes.sum(0) - changes) / max(len(changes) - 1, 1)
    expected = before + trust * usual * error_scale(before)
    return list((after - expected) / error_scale(expected))


def _range(values: np.ndarray) -> tuple[float, float]:
    return float(values.min()), float(values.max())
