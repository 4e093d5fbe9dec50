"""Fits the progression model by restricted maximum likelihood, with weak priors.

The priors are of the size of PPMI's published figures. They matter only with few patients, or where
the visits cannot tell two parameters apart, as one follow-up cannot tell noise from decline.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import stdtrit
from torch import Tensor
from torch.nn.functional import pad

from tcd_fast.cohort.readings import Readings
from tcd_fast.imaging.levels import LEVELS
from tcd_fast.model.association import MIN_PATIENTS, Association
from tcd_fast.model.covariates import CovariateCoding
from tcd_fast.model.exposure import TIMINGS, UsualDoses
from tcd_fast.model.progression import (
    BEND_YEARS,
    SYMMETRIC,
    Progression,
    Variation,
    scan_covariance,
    terms_at,
    to_z,
)

CONFIDENCE = (
    0.995  # For each of two timings, so that a chance association is reported 1 time in 100.
)
ITERATIONS = 80
# The median of each positive parameter, and the standard deviation of its logarithm.
POSITIVE: dict[str, tuple[Any, float]] = {
    "level": ([0.3, 0.12, 0.1, 0.04, 0.04], 0.5),
    "rate": ([0.05, 0.015, 0.015, 0.01], 0.5),
    "wander": (0.4, 0.7),
    "slowing": (4.0, 0.6),
    "reference": (0.02, 0.5),
    "counting": ([0.04, 0.035, 0.006], 0.5),
    "binding": ([0.035, 0.02], 0.5),
    "covariate": (0.012, 0.7),  # The spread of the covariates' effects on the rate.
}
# The mean and the standard deviation of the others.
SIGNED: dict[str, tuple[Any, float]] = {
    "mixing": (np.zeros((LEVELS, LEVELS)), 0.7),
    "feedback": ([0.0] * 4, 0.05),
    "camera": (0.5, 0.3),
}
# Standard deviations of the coefficients. Each has a mean of zero, which is no change.
USUAL_SPREADS = (5, 5, 5, 0.12, 0.03, *[0.02] * len(BEND_YEARS))
LEVEL_SPREAD, SLOPE_SPREAD = 0.2, 0.3


class Group(NamedTuple):
    """N patients with V scans each."""

    years: Tensor  # (N, V)
    levels: Tensor  # (N, V, LEVELS)
    z: Tensor
    noisiness: Tensor  # (N, V)
    covariates: Tensor  # (N, C)
    exposure: Tensor  # (N, V, TIMINGS)


class Evidence(NamedTuple):
    """What the patients and the priors say of the coefficients, at given variances."""

    precision: Tensor
    weighted: Tensor  # The precision times their estimate.
    deviance: Tensor  # −2 log likelihood, with the coefficients integrated out.

    def estimate(self, timings: Sequence[int]) -> tuple[Tensor, Tensor]:
        """The coefficients and a root of their error, with other timings' slopes at zero."""
        others = len(self.weighted) - len(TIMINGS)
        free = torch.eye(len(self.weighted)).double()[
            [*range(others), *(others + t for t in timings)]
        ]
        doubt = free.T @ torch.linalg.cholesky(free @ self.precision @ free.T).inverse().T
        return doubt @ doubt.T @ self.weighted, doubt


def fit_progression(patients: Sequence[Readings], iterations: int = ITERATIONS) -> Progression:
    coding = CovariateCoding.of([patient.covariates for patient in patients])
    doses = UsualDoses.of(patients)
    usual_noise = float(np.mean([patient.noise[:, 0].mean() for patient in patients]))
    groups = _groups(patients, coding, doses, usual_noise)
    sizes = [np.size(centre) for centre, _ in (POSITIVE | SIGNED).values()]
    scores = torch.zeros(sum(sizes), dtype=torch.float64, requires_grad=True)
    optimiser = torch.optim.LBFGS([scores], max_iter=iterations, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        deviance = _evidence(groups, *_parameters(scores.split(sizes))).deviance
        (value := (deviance + scores.square().sum()) / len(patients)).backward()
        return value.detach()

    optimiser.step(loss)
    variation, covariate_spread = _parameters(scores.detach().split(sizes))
    evidence = _evidence(groups, variation, covariate_spread)
    varied = any(group.exposure.abs().max() > 0.01 for group in groups)
    testable = len(patients) >= MIN_PATIENTS
    tested = _associations(evidence, len(patients), testable) if varied else []
    coefficients, doubt = evidence.estimate([t for t, (each, _) in enumerate(tested) if each.found])
    # A slope that is held at zero may not be zero, and the variances were fitted beside it.
    held = coefficients.new_tensor([size * (not each.found) for each, size in tested])
    doubt = torch.cat([doubt, pad(held.diag(), (0, 0, len(doubt) - len(held), 0))], 1)
    return Progression(
        variation={name: value.tolist() for name, value in variation._asdict().items()},
        coefficients=coefficients.tolist(),
        doubt=doubt.tolist(),
        covariates=coding,
        doses=doses,
        associations=[each for each, _ in tested if testable],
        dose_doubt=[size for _, size in tested] or [0.0] * len(TIMINGS),
        usual_noise=usual_noise,
    )


def _groups(
    patients: Sequence[Readings], coding: CovariateCoding, doses: UsualDoses, usual_noise: float
) -> list[Group]:
    """Patients who have lost more are given more. Their mean dose is therefore a covariate of their
    level, or the noise of a first scan would pass that severity on to the dose's slopes."""
    excess = [doses.excess(patient.doses) for patient in patients]
    spans = (max(round(patient.months[-1]), 1) for patient in patients)
    mean_doses = np.array([own[:span].mean() for own, span in zip(excess, spans, strict=True)])
    mean_doses = (mean_doses - mean_doses.mean()) / (mean_doses.std() + 1e-9)
    rows: dict[int, list[tuple[np.ndarray, ...]]] = {}
    for patient, mean_dose in zip(patients, mean_doses, strict=True):
        covariates = np.append(np.nan_to_num(coding.encode(patient.covariates)), mean_dose)
        scans = patient.months / 12, patient.levels, to_z(patient.levels)
        exposure = doses.exposure(patient.doses, patient.months)
        row = *scans, patient.noise[:, 0] - usual_noise, covariates, exposure
        rows.setdefault(len(patient), []).append(row)
    return [
        Group(*(torch.from_numpy(np.array(column, float)) for column in zip(*same, strict=True)))
        for same in rows.values()
    ]


def _parameters(scores: Sequence[Tensor]) -> tuple[Variation, Tensor]:
    """From their distances to the priors' centres, in standard deviations."""
    values = {}
    for (name, (centre, spread)), score in zip((POSITIVE | SIGNED).items(), scores, strict=True):
        middle, step = score.new_tensor(centre), spread * score.view(np.shape(centre))
        values[name] = middle * step.exp() if name in POSITIVE else middle + step
    # Left and right are alike in a cohort, so a mode mixes only with those of its own symmetry.
    symmetric = torch.isin(torch.arange(LEVELS), torch.tensor(SYMMETRIC))
    mixing = values.pop("mixing").tril(-1) * (symmetric[:, None] == symmetric) + torch.eye(LEVELS)
    values["level"] = values["level"][:, None] * mixing
    covariate_spread = values.pop("covariate")
    return Variation(**values), covariate_spread


def _evidence(groups: Sequence[Group], variation: Variation, covariate_spread: Tensor) -> Evidence:
    whitened, volume = [], covariate_spread.new_zeros(())
    for group in groups:
        terms = terms_at(variation, group.years)
        own, scans = terms.own.flatten(1, 2), group.years.shape[1]
        noise = scan_covariance(variation, group.levels, group.noisiness)
        noise = torch.einsum("nvab,vw->nvawb", noise, torch.eye(scans).double())
        root = torch.linalg.cholesky(own @ own.mT + noise.flatten(3).flatten(1, 2))
        table = torch.cat([terms.design(group.covariates, group.exposure), group.z[..., None]], -1)
        whitened.append(torch.linalg.solve_triangular(root, table.flatten(1, 2), upper=False))
        volume = volume + 2 * root.diagonal(dim1=1, dim2=2).log().sum()
    rows, count = (
        torch.cat([part.flatten(0, 1) for part in whitened]),
        groups[0].covariates.shape[1],
    )
    constant = rows.new_tensor
    spreads = torch.cat(
        [
            constant([*USUAL_SPREADS, *[LEVEL_SPREAD] * 2 * count]),
            covariate_spread.expand(count - 1),
            constant([1e-6, *[SLOPE_SPREAD] * len(TIMINGS)]),  # The mean dose bears on no rate.
        ]
    )
    moments = rows.T @ rows
    precision, weighted = moments[:-1, :-1] + spreads.pow(-2).diag(), moments[:-1, -1]
    misfit = moments[-1, -1] - weighted @ torch.linalg.solve(precision, weighted)
    return Evidence(
        precision, weighted, volume + misfit + precision.logdet() + 2 * spreads.log().sum()
    )


def _associations(
    evidence: Evidence, patients: int, testable: bool
) -> list[tuple[Association, float]]:
    """Each timing's, with the root mean square that its slope may have.

    The two are much alike, so the weaker is dropped unless each holds beside the other.
    """
    needed = float(stdtrit(max(patients - 4, 1), (1 + CONFIDENCE) / 2))

    def slope(timing: int, beside: Sequence[int]) -> tuple[float, float]:
        coefficients, doubt = evidence.estimate(sorted({timing, *beside}))
        index = timing - len(TIMINGS)
        return float(coefficients[index]), float(doubt[index].norm())

    kept = list(range(len(TIMINGS))) if testable else []
    while kept:
        strengths = {timing: abs(np.divide(*slope(timing, kept))) for timing in kept}
        if min(strengths.values()) > needed:
            break
        kept.remove(min(kept, key=strengths.__getitem__))
    tested = []
    for index, timing in enumerate(TIMINGS):
        (value, error), found = slope(index, kept), index in kept
        ends = np.expm1([value, value - needed * error, value + needed * error]).tolist()
        association = Association(ends[0], ends[1], ends[2], found, timing, CONFIDENCE)
        tested.append((association, float(np.copysign(np.hypot(value, error), value))))
    return tested
