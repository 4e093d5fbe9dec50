"""A simulated patient's drugs: the rows of a log, and the doses truly taken."""

import itertools

import numpy as np

from tcd_fast.doses.log import Medication

COURSE_MONTHS = 66
# The simulated cohort's mean dose in each month, in mg a day.
USUAL_DOSES = np.interp(np.arange(COURSE_MONTHS), [0, 7, 12, 66], [95, 365, 412, 622])
OTHER_DRUGS = (
    ("Rasagiline", [50, 100]),
    ("Pramipexole", [75, 150, 300]),
    ("Ropinirole", [60, 120, 240]),
)


def draw_treatment(
    rng: np.random.Generator, first_month: int, need: float
) -> tuple[list[Medication], np.ndarray]:
    """Most patients enter untreated. `need` scales every dose.

    The monthly doses are worked out here, so that the log's reader can be tested against them.
    """
    start = first_month + int(rng.integers(-2, 8))
    months, taken = first_month + np.arange(COURSE_MONTHS), np.zeros(COURSE_MONTHS)
    medications = []
    if rng.random() < 0.7:
        starts, doses = _levodopa_steps(rng, start, need)
        for (begin, end), dose in zip(itertools.pairwise([*starts, None]), doses, strict=True):
            medications.append(Medication("Carbidopa/Levodopa", begin, end, dose))
        taken[months >= start] = doses[0]
        for change, step in zip(starts[1:], np.diff(doses), strict=True):
            taken += step * np.interp(months, [change - 1, change + 1], [0, 1])  # In mid-month.
        if rng.random() < 0.1:
            medications.append(Medication("Entacapone", starts[1] + 1, factor=0.33))
            taken[months > starts[1]] *= 1.33
    if not medications or rng.random() < 0.3:
        name, usual = OTHER_DRUGS[rng.integers(len(OTHER_DRUGS))]
        ledd = float(round(need * rng.choice(usual)))
        medications.append(Medication(name, start, ledd=ledd))
        taken[months >= start] += ledd
    return medications, taken.round(6)


def _levodopa_steps(
    rng: np.random.Generator, start: int, need: float
) -> tuple[list[int], list[float]]:
    """The month in which each dose starts. After the first rise, one change in four is a cut."""
    starts = [start, start + int(rng.integers(2, 9))]
    doses = [rng.choice([150, 300, 300, 450, 600])]
    doses.append(doses[0] + rng.choice([100, 150]))
    while (change := starts[-1] + int(rng.integers(6, 20))) < start + COURSE_MONTHS:
        starts.append(change)
        doses.append(np.maximum(doses[-1] + rng.choice([-200, 100, 150, 200]), 100))
    return starts, [float(round(need * dose)) for dose in doses]
