"""How striatal binding varied with dose among a run's training patients."""

from collections.abc import Sequence
from dataclasses import dataclass

from tcd_fast.choices import DoseTiming

DOSE_UNIT = 100  # mg a day.
RECENT_MONTHS = 3
MIN_PATIENTS = 10  # With fewer, none is looked for.
PERIODS = {
    DoseTiming.cumulative: "for a year",
    DoseTiming.recent: f"in the {RECENT_MONTHS} months before a scan",
}


@dataclass(frozen=True)
class Association:
    """The relative change in binding for each 100 mg a day, with its interval."""

    slope: float
    low: float
    high: float
    found: bool  # The interval leaves out zero. Otherwise forecasts take the slope as zero.
    timing: DoseTiming
    confidence: float

    def __str__(self) -> str:
        dose = f"each {DOSE_UNIT} mg a day {PERIODS[self.timing]}"
        interval = f"{100 * self.confidence:g}% interval {self.low:+.1%} to {self.high:+.1%}"
        if not self.found:
            return f"No association with binding shows for {dose} ({interval})."
        return (
            f"Among the training patients, {dose} went with {abs(self.slope):.1%}"
            f" {'less' if self.slope < 0 else 'more'} striatal binding ({interval})."
        )


def described(associations: Sequence[Association]) -> str:
    return " ".join(map(str, associations))
