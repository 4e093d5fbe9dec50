"""A simulated patient: binding at screening, their visits, and the decline up to each."""

from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np

from tcd_fast.choices import DoseTiming
from tcd_fast.doses.log import Medication
from tcd_fast.formats.dates import MONTH_DAYS, month_of
from tcd_fast.simulator.treatment import USUAL_DOSES, draw_treatment

HEALTHY_BINDING = 4.0  # Before blur, which leaves a putamen binding ratio near 1.8.
# The share of binding left at diagnosis. Rows are caudate and putamen; columns, front and back.
REMAINING = np.array([[0.88, 0.76], [0.40, 0.10]])
YEARLY_LOSS = np.array([[0.09], [0.13]])  # Log units, in the first year: caudate, putamen.
SLOWING = 0.7  # The loss grows as this power of time.
USUAL_AGE, AGE_SPREAD = 62, 9.5
AGEING = 0.005  # Log units of binding lost for each year of age.
AGE_SLOPE = 0.002  # Further yearly loss for each year of age.
WOMEN = 0.35, 0.1  # Their share of patients, and their excess of binding in log units.
DOSE_SLOPE = 0.03 / 100  # Further log loss for each mg a day, at a dose effect of 1.
RECENT_MONTHS = 3


@dataclass(frozen=True)
class Study:
    """What is planted in a simulated cohort."""

    visits: tuple[int, ...] = (12, 24, 48)  # Months after screening.
    dropout: float = 0.2  # The chance of leaving before each visit but the first of those.
    dose_effect: float = 1
    dose_timing: DoseTiming = DoseTiming.cumulative
    doses_follow_severity: bool = False


@dataclass(frozen=True)
class Patient:
    days: list[date]  # Screening first.
    binding: list[np.ndarray]  # At each visit, as `anatomy.striatum` takes it.
    medications: list[Medication]
    doses: np.ndarray  # Monthly, from the month of screening.
    born: date
    female: bool


def draw_patient(rng: np.random.Generator, study: Study) -> Patient:
    screening = date(2011, 1, 1) + timedelta(int(rng.integers(1200)))
    age = float(np.clip(rng.normal(USUAL_AGE, AGE_SPREAD), 33, 85))
    female = rng.random() < WOMEN[0]

    severity = rng.lognormal(0, 0.3)
    asymmetry = rng.choice([-1, 1]) * abs(rng.normal(0.15, 0.09))
    exponents = severity * np.array([1 + asymmetry, 1 - asymmetry])[:, None, None]
    binding = HEALTHY_BINDING * rng.lognormal(0, 0.15) * REMAINING**exponents
    binding *= rng.lognormal(0, 0.06, binding.shape) * np.exp(-0.3 * (exponents - severity))
    binding *= np.exp(WOMEN[1] * (female - WOMEN[0]) - AGEING * (age - USUAL_AGE))
    rate = YEARLY_LOSS + AGE_SLOPE * (age - USUAL_AGE)
    rate = rate + rng.normal(0, 0.045) + rng.normal(0, 0.025, (2, 2, 1))

    need = severity**1.5 if study.doses_follow_severity else 1
    medications, doses = draw_treatment(rng, month_of(screening), need)
    days, bindings = [screening], [binding]
    for visit, planned in enumerate(study.visits):
        late, leaves = int(rng.integers(-15, 65)), rng.random() < study.dropout
        if visit and leaves:
            break
        days.append(screening + timedelta(round(planned * MONTH_DAYS) + late))
        years = (days[-1] - screening).days / MONTH_DAYS / 12
        months = month_of(days[-1]) - month_of(screening)
        loss = rate * years**SLOWING + _dose_loss(doses[:months], study)
        bindings.append(binding * np.exp(-loss))
    born = screening - timedelta(round(12 * MONTH_DAYS * age))
    return Patient(days, bindings, medications, doses, born, female)


def _dose_loss(doses: np.ndarray, study: Study) -> float:
    """From the doses before a scan. The usual dose leaves the cohort's mean decline alone."""
    excess = doses - USUAL_DOSES[: len(doses)]
    recent = study.dose_timing == DoseTiming.recent
    exposure = excess[-RECENT_MONTHS:].mean() if recent else excess.sum() / 12
    return study.dose_effect * DOSE_SLOPE * float(exposure)
