"""Level 1: a patient's five levels over time, as a linear mixed model.

    z = asinh(ratio / 0.2), which is the logarithm of any ratio but the lowest, plus a constant
    z(t) = usual level + (1 + f(t) K) δ + f(t) (usual rate + covariates + own rate)
           + bends(t) + wander(t) + slopes · exposure(t) + the scan's noise

δ is how the patient's level differs from the usual one, and K lets the rate depend on it. f(t) is 1
at a year and levels off. `bends` free the cohort's curve from that form, and `wander` a patient's.

Everything unknown is a sum of independent standard normal *causes*, each with its own effect on z.
Scans inform the causes by Bayes' rule, and one draw of the causes is one whole trajectory.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict
from scipy.special import ndtri
from torch import Tensor

from tcd_fast.choices import MAX_HORIZON
from tcd_fast.cohort.readings import Readings
from tcd_fast.formats.grid import Matrix
from tcd_fast.imaging.levels import with_striatum
from tcd_fast.model.association import Association
from tcd_fast.model.covariates import CovariateCoding
from tcd_fast.model.exposure import TIMINGS, UsualDoses, windows

SOFTNESS = 0.2  # The ratio below which z is linear, so that a ratio may be zero or negative.
BEND_YEARS = (0.5, 1, 2, 3, 4)
# Ways in which the levels move together: all regions, by nucleus, by side, crosswise; plain brain.
MODES = (
    (1, 1, 1, 1, 0),
    (1, 1, -1, -1, 0),
    (1, -1, 1, -1, 0),
    (1, -1, -1, 1, 0),
    (0, 0, 0, 0, 1),
)
SYMMETRIC = (0, 1, 4)  # The modes that mirroring leaves alone.


def to_z(ratios: Matrix) -> Matrix:
    return np.arcsinh(ratios / SOFTNESS)


def to_ratios(z: Matrix) -> Matrix:
    return SOFTNESS * np.sinh(z)


class Variation(NamedTuple):
    """The parameters on which z does not depend linearly. Spreads are standard deviations."""

    level: Tensor  # (5, 5): δ by mode is this times white noise.
    rate: Tensor  # (4,): the spread of a patient's own rate, by mode.
    wander: Tensor  # Each year's further change of rate, as a share of that.
    feedback: Tensor  # (4,): K, by mode.
    slowing: Tensor  # The time constant of f, in years.
    reference: Tensor  # The noise of the reference, which scales the whole scan.
    counting: (
        Tensor  # (3,): that of the caudate, the putamen and the plain brain, at an uptake of 1.
    )
    binding: Tensor  # (2,): day-to-day change in binding, of all regions and of each alone.
    camera: Tensor  # Reference and counting noise grow as this power of the scan's own.


class Terms(NamedTuple):
    """Effects on z, (..., scans, LEVELS, ·), of one unit of each coefficient or cause."""

    usual: Tensor  # The cohort's levels, its rates and its bends.
    on_level: Tensor  # A covariate's effect through δ, for the first two modes.
    on_rate: Tensor  # Its effect through the rate.
    own: Tensor  # The patient's own causes: δ, rate and wander.

    def design(self, covariates: Tensor, exposure: Tensor) -> Tensor:
        """A column for each coefficient: the usual ones, levels, rates, and the dose's slopes.

        `covariates` is (..., C), and `exposure` (..., scans, TIMINGS).
        """
        each = covariates[..., None, None, :]
        levels = (each[..., None] * self.on_level[..., None, :]).flatten(-2)
        doses = exposure[..., None, :] * exposure.new_tensor(MODES[0])[:, None]
        return torch.cat([self.usual, levels, each * self.on_rate, doses], -1)


def terms_at(variation: Variation, years: Tensor) -> Terms:
    """For scans (..., scans) years after the patient's first."""
    modes = years.new_tensor(MODES).T
    regional, common = modes[:, :4], modes[:, :1]

    def curve(time: Tensor) -> Tensor:
        return torch.expm1(-time / variation.slowing) / torch.expm1(-1 / variation.slowing)

    time = years[..., None, None]
    elapsed = curve(time)
    carried = modes * (1 + elapsed * torch.cat([variation.feedback, years.new_zeros(1)]))
    bends = (elapsed - curve(years.new_tensor(BEND_YEARS))).clamp(min=0) * common
    usual = modes[:, SYMMETRIC].expand(*years.shape, -1, -1), elapsed * modes[:, :2], bends
    rates = regional * variation.rate
    each_year = (time - torch.arange(math.ceil(years.max()))).clamp(0, 1)
    wander = (variation.wander * each_year[..., None] * rates[:, None]).flatten(-2)
    own = torch.cat([carried @ variation.level, elapsed * rates, wander], -1)
    return Terms(torch.cat(usual, -1), carried[..., :2], elapsed * common, own)


def scan_covariance(variation: Variation, ratios: Tensor, noisiness: Tensor) -> Tensor:
    """Of the noise in z, (..., LEVELS, LEVELS), for scans with these ratios.

    `noisiness` (...) is the logarithm of a scan's noise over the training patients' usual one.
    """
    camera = torch.exp(variation.camera * noisiness.clamp(-1.5, 1.5))[..., None]
    uptake, bound = (1 + ratios).clamp(min=0.3), ratios * ratios.new_tensor(MODES[0])
    shared = torch.stack([camera * variation.reference * uptake, variation.binding[0] * bound], -1)
    alone = (camera * variation.counting[[0, 0, 1, 1, 2]]) ** 2 * uptake
    covariance = shared @ shared.mT + torch.diag_embed(alone + (variation.binding[1] * bound) ** 2)
    slope = (ratios**2 + SOFTNESS**2).rsqrt()
    return covariance * slope[..., None] * slope[..., None, :]


@dataclass(frozen=True)
class Outlook:
    """What may become of one patient's levels, at each of H horizons."""

    mean: Matrix  # (H, LEVELS): z.
    effects: Matrix  # (H, LEVELS, causes): what is still unknown after the scans.
    noise: Matrix  # (H, LEVELS, LEVELS): a Cholesky factor of the later scan's noise.

    @property
    def expected(self) -> Matrix:
        """(H, LEVELS): the median levels."""
        return to_ratios(self.mean)

    def deviations(self) -> Matrix:
        """(H, 5): the standard deviation of the z of each of MEASURES, as a scan will show it."""
        slopes = np.hypot(self.expected, SOFTNESS)[..., None]
        effects = (slopes * np.concatenate([self.effects, self.noise], -1)).transpose(0, 2, 1)
        spread = np.linalg.norm(with_striatum(effects), axis=1)
        return spread / np.hypot(with_striatum(self.expected), SOFTNESS)

    def interval(self, coverage: float) -> tuple[Matrix, Matrix]:
        """The low and high ends, (H, 5), for each of MEASURES."""
        centre, reach = to_z(with_striatum(self.expected)), ndtri(0.5 + coverage / 2)
        reach = reach * self.deviations()
        return to_ratios(centre - reach), to_ratios(centre + reach)

    def draw(self, rng: np.random.Generator) -> Matrix:
        """(H, LEVELS): one trajectory, as scans would show it."""
        noise = self.noise @ rng.standard_normal((*self.mean.shape, 1))
        causes = self.effects @ rng.standard_normal(int(self.effects.shape[-1]))
        return to_ratios(self.mean + causes + noise[..., 0])


class Progression(BaseModel):
    """As `training.progression` fits it."""

    model_config = ConfigDict(allow_inf_nan=False)

    variation: dict[str, float | list[float] | list[list[float]]]  # The fields of `Variation`.
    coefficients: list[float]  # As in `Terms.design`.
    doubt: list[list[float]]  # Their error is this times white noise.
    covariates: CovariateCoding
    doses: UsualDoses
    associations: list[Association]  # By TIMINGS. None, if there were too few patients to tell.
    dose_doubt: list[float]  # By TIMINGS: the root mean square that each slope may have.
    usual_noise: float

    def outlook(self, known: Readings, months: Matrix | None = None, spread: float = 1) -> Outlook:
        """At `months` after the latest scan: by default each of 0 to 60. `spread` widens it."""
        ahead = np.arange(MAX_HORIZON + 1) if months is None else months
        variation = Variation(**{name: _exact(value) for name, value in self.variation.items()})
        prior, effects = self._prior(
            variation, known, np.append(known.months, known.months[-1] + ahead)
        )
        scans, noisiness = len(known), _exact(known.noise[:, 0] - self.usual_noise)

        roots = torch.linalg.cholesky(scan_covariance(variation, _exact(known.levels), noisiness))
        misses = (_exact(to_z(known.levels)) - prior[:scans])[..., None]
        seen, misses = (
            torch.linalg.solve(roots, t).flatten(0, 1) for t in (effects[:scans], misses)
        )
        # With S = 1 + A Aᵀ = R Rᵀ, the causes' mean is Aᵀ S⁻¹ y, and the matrix below is a square
        # root of their covariance (Andrews, 1968).
        identity = torch.eye(len(seen), dtype=seen.dtype)
        root = torch.linalg.cholesky(identity + seen @ seen.T)
        gain = effects[scans:] @ torch.linalg.solve(root, seen).T
        mean = prior[scans:] + (gain @ torch.linalg.solve(root, misses))[..., 0]
        remaining = effects[scans:] - gain @ torch.linalg.solve(root + identity, seen)

        noise = scan_covariance(variation, _exact(to_ratios(mean.numpy())), noisiness.mean())
        wider = (spread * part.numpy() for part in (remaining, torch.linalg.cholesky(noise)))
        return Outlook(mean.numpy(), *wider)

    def _prior(
        self, variation: Variation, known: Readings, months: Matrix
    ) -> tuple[Tensor, Tensor]:
        """z at `months` before any scan is seen, and each cause's effect on it."""
        terms, weights = terms_at(variation, _exact(months / 12)), windows(months)
        coefficients, doubt = _exact(self.coefficients), _exact(self.doubt)
        # The last covariate is the patient's mean dose, which the fit alone may read as severity.
        values = _exact(np.append(self.covariates.encode(known.covariates), np.nan))
        exposure = _exact(self.doses.exposure(known.doses, months))
        design = terms.design(values.nan_to_num(), exposure)

        count, slopes = len(values), len(TIMINGS)
        levels, rates, _ = coefficients[-3 * count - slopes :].split([2 * count, count, slopes])
        rate_errors = doubt.norm(dim=1)[-count - slopes : -slopes]
        covariates = terms.on_level @ levels.view(count, 2).T + terms.on_rate * rates
        missing = torch.cat([covariates, terms.on_rate * rate_errors], -1) * values.isnan().repeat(
            2
        )
        doses = _exact(self.dose_doubt) @ _exact(weights) @ _exact(self.doses.doubt(known.doses))
        unknown_doses = doses[:, None] * _exact(MODES[0])[:, None]
        causes = design @ doubt, missing, unknown_doses, terms.own
        return design @ coefficients, torch.cat(causes, -1)


def _exact(values: object) -> Tensor:
    return torch.as_tensor(values, dtype=torch.float64)
