"""What a statistician would fit to the binding ratios, given all that the model is given.

regression   a later ratio, by least squares on the earlier ones, time, covariates and doses
mixed        statsmodels' linear mixed model of asinh(ratio / 0.2) on the same, with a random
             intercept for each of a patient's regions and a random slope for the patient
"""

import warnings
from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from tcd_fast.cohort.readings import Readings
from tcd_fast.formats.grid import Matrix
from tcd_fast.imaging.levels import with_striatum
from tcd_fast.imaging.names import REGIONS
from tcd_fast.model.covariates import CovariateCoding
from tcd_fast.model.exposure import UsualDoses
from tcd_fast.model.progression import to_ratios, to_z

RATIO_BASELINES = ("regression", "mixed")
RATIO_BASELINES_FILE = "ratio_baselines.json"
COUNT = len(REGIONS)
PUTAMEN = np.array([0, 0, 1, 1])
MIN_PATIENTS = 8  # Fewer cannot tell a mixed model's variances apart.
MAX_PATIENTS = 400  # More would slow its fit, and barely change it.
RANK_TOLERANCE = 1e-6


class Inputs(BaseModel):
    covariates: CovariateCoding
    doses: UsualDoses

    def of(self, patient: Readings, months: Matrix) -> tuple[Matrix, Matrix]:
        """The covariates, with the mean for any that is missing, and the exposure at `months`."""
        covariates = np.nan_to_num(self.covariates.encode(patient.covariates))
        return covariates, self.doses.exposure(patient.doses, months)

    def regression_rows(self, known: Readings, month: float) -> Matrix:
        """(4, terms), for a scan that many months after the first."""
        covariates, exposure = self.of(known, np.array([known.months[-1], month]))
        ratios = known.levels[:, :COUNT]
        last, gap = ratios[-1], _time(month) - _time(known.months[-1])
        shares = [
            gap,
            (month - known.months[-1]) / 12,
            *np.diff(exposure, axis=0)[0],
            *gap * covariates,
        ]
        earlier = ratios.mean(0) - last, np.full(COUNT, ratios.mean() - last.mean())
        plain = np.ones(COUNT), PUTAMEN, last, np.full(COUNT, last.mean()), np.full(COUNT, gap)
        return np.column_stack([*plain, *earlier, gap * PUTAMEN * last, np.outer(last, shares)])

    def mixed_rows(self, patient: Readings, months: Matrix) -> tuple[Matrix, Matrix]:
        """The fixed and the random effects' columns, with a row for each scan and region."""
        covariates, exposure = self.of(patient, months)
        time, years = _time(months).repeat(COUNT), months.repeat(COUNT) / 12
        putamen, one = np.tile(PUTAMEN, len(months)), np.ones_like(time)
        plain = one, putamen, time, time * putamen, years, exposure.repeat(COUNT, 0)
        fixed = np.column_stack([*plain, np.outer(one, covariates), np.outer(time, covariates)])
        return fixed, np.column_stack([np.tile(np.eye(COUNT), (len(months), 1)), time])


class Mixed(BaseModel):
    fixed: list[float]
    random: list[list[float]]  # The covariance of a patient's random effects.
    noise: float  # A variance.


class RatioBaselines(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    inputs: Inputs
    regression: list[float]
    mixed: Mixed | None

    @classmethod
    def fit(cls, patients: Sequence[Readings]) -> Self:
        coding = CovariateCoding.of([patient.covariates for patient in patients])
        inputs = Inputs(covariates=coding, doses=UsualDoses.of(patients))
        cases = [
            (inputs.regression_rows(p.first(count), p.months[later]), p.levels[later, :COUNT])
            for p in patients
            for later in range(1, len(p))
            for count in range(1, later + 1)
        ]
        rows, observed = map(np.concatenate, zip(*cases, strict=True))
        regression = np.linalg.lstsq(rows, observed, rcond=RANK_TOLERANCE)[0]
        mixed = (
            _fit_mixed(inputs, patients[:MAX_PATIENTS]) if len(patients) >= MIN_PATIENTS else None
        )
        return cls(inputs=inputs, regression=regression.tolist(), mixed=mixed)

    def forecast(self, known: Readings, month: float) -> dict[str, Matrix]:
        """MEASURES by each baseline, for a scan that many months after the first."""
        found: dict[str, Matrix] = {
            "regression": self.inputs.regression_rows(known, month) @ self.regression
        }
        if self.mixed:
            found["mixed"] = to_ratios(self._predictive(self.mixed, known, month)[0])
        return {name: with_striatum(ratios) for name, ratios in found.items()}

    def mixed_draws(
        self, known: Readings, month: float, count: int, rng: np.random.Generator
    ) -> Matrix | None:
        """(count, 5), from the mixed model's predictive distribution."""
        if not self.mixed:
            return None
        mean, covariance = self._predictive(self.mixed, known, month)
        return with_striatum(to_ratios(rng.multivariate_normal(mean, covariance, count)))

    def _predictive(self, mixed: Mixed, known: Readings, month: float) -> tuple[Matrix, Matrix]:
        """The mean is the best linear unbiased prediction, given the patient's earlier scans."""
        fixed, random = self.inputs.mixed_rows(known, np.append(known.months, month))
        mean = fixed @ mixed.fixed
        covariance = random @ mixed.random @ random.T + mixed.noise * np.eye(len(mean))
        seen, later = slice(-COUNT), slice(-COUNT, None)
        gain = np.linalg.solve(covariance[seen, seen], covariance[seen, later]).T
        misses = to_z(known.levels[:, :COUNT]).ravel() - mean[seen]
        return mean[later] + gain @ misses, covariance[later, later] - gain @ covariance[
            seen, later
        ]


def _fit_mixed(inputs: Inputs, patients: Sequence[Readings]) -> Mixed:
    from statsmodels.regression.mixed_linear_model import MixedLM  # It takes a second to import.

    rows = (inputs.mixed_rows(patient, patient.months) for patient in patients)
    fixed, random = map(np.concatenate, zip(*rows, strict=True))
    z = np.concatenate([to_z(patient.levels[:, :COUNT]).ravel() for patient in patients])
    groups = np.arange(len(patients)).repeat([COUNT * len(patient) for patient in patients])
    # With one follow-up time or one dose, some columns repeat others. These axes leave them out.
    _, sizes, axes = np.linalg.svd(fixed, full_matrices=False)
    axes = axes[sizes > RANK_TOLERANCE * sizes[0]].T
    with warnings.catch_warnings(action="ignore"):  # It warns of any variance that is near zero.
        fit = MixedLM(z, fixed @ axes, groups, random).fit(method="lbfgs")
    return Mixed(fixed=(axes @ fit.fe_params).tolist(), random=fit.cov_re.tolist(), noise=fit.scale)


def _time(months: Matrix | float) -> Matrix:
    """It is 1 at a year and slows down, as the decline does."""
    return np.log2(1 + np.divide(months, 12))
