"""What a run knows of its own errors, and of the range of patients it was trained on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from pydantic import AliasChoices, BaseModel, ConfigDict, Field

from tcd_fast.choices import MAX_HORIZON
from tcd_fast.doses.course import MAX_DOSE
from tcd_fast.formats.grid import Image, Matrix
from tcd_fast.imaging.names import MEASURES
from tcd_fast.imaging.quality_features import LABELS

COVERAGE = 0.9
BACKGROUND = 0.5  # The error of a binding ratio is taken to be in proportion to ratio + this.
RANGE_MARGIN = 0.15  # A share of a feature's range. An ordinary patient may fall just outside it.

Range = tuple[float, float]


@dataclass(frozen=True)
class Ratio:
    """One region's binding ratio: region ÷ occipital − 1."""

    screening: float  # As measured on the latest scan.
    expected: float
    low: float  # The 90% interval for the ratio as a scan will then show it.
    high: float
    month0: float  # That of the latest scan without its noise, where the model can tell.

    @property
    def change(self) -> float:
        return self.expected - self.screening

    @property
    def change_interval(self) -> Range:
        return self.low - self.screening, self.high - self.screening


def as_ratios(*columns: Matrix) -> dict[str, Ratio]:
    """By the names in MEASURES, from an array in that order for each field of `Ratio`."""
    rows = np.column_stack(columns).tolist()
    return {name: Ratio(*row) for name, row in zip(MEASURES, rows, strict=True)}


def error_scale(expected: Matrix) -> Matrix:
    return BACKGROUND + np.maximum(expected, 0)


class Calibration(BaseModel):
    """The defaults are those of a model that has not been calibrated."""

    model_config = ConfigDict(allow_inf_nan=False)

    patients: int = 0  # How many patients' errors the intervals rest on.
    # (Expected uptake, root mean square miss.)
    voxel_errors: list[Range] = Field(default=[(0, 0)], min_length=1)
    # The training range of each quality feature. Format 1 called them traits.
    features: dict[str, Range] = Field(
        default={}, validation_alias=AliasChoices("features", "traits")
    )

    # Of a two-level model.
    spread: float = Field(default=1, gt=0)  # Its errors, over those that it expects of itself.
    longest_months: int = MAX_HORIZON  # How long its training patients were followed.

    # Of a one-year model.
    half_widths: list[float] = Field(
        default=[0] * len(MEASURES), min_length=len(MEASURES), max_length=len(MEASURES)
    )
    yearly_dose: Range = (0, MAX_DOSE)
    monthly_dose: Range = (0, MAX_DOSE)

    def voxel_error(self, expected: Image) -> Image:
        """How far validation patients' follow-ups were from such an expected uptake."""
        return np.interp(expected, *np.transpose(self.voxel_errors)).astype(np.float32)

    def scan_flags(self, features: Mapping[str, float]) -> list[str]:
        """In what ways a scan is outside what the run was trained on."""
        flags = (
            _outside(LABELS[name], features[name], bounds, RANGE_MARGIN)
            for name, bounds in self.features.items()
        )
        return list(filter(None, flags))

    def dose_flags(self, doses: Sequence[float], held: bool) -> list[str]:
        """If `held`, the model takes a mean dose outside the range for the nearest inside it."""
        flags = [yearly := _outside("mean dose (mg a day)", fmean(doses), self.yearly_dose)]
        if yearly and held:
            nearest = np.clip(fmean(doses), *self.yearly_dose)
            flags.append(f"It is forecast as for {_brief(nearest)} mg a day.")
        for dose in sorted({min(doses), max(doses)}):
            flags.append(_outside("monthly dose (mg a day)", dose, self.monthly_dose))
        return list(filter(None, flags))


def _outside(label: str, value: float, bounds: Range, margin: float = 1e-4) -> str:
    low, high = bounds
    if max(low - value, value - high) <= margin * (high - low) + 1e-4:
        return ""
    return (
        f"The {label} {_brief(value)} is outside the training range, {_brief(low)} to"
        f" {_brief(high)}."
    )


def _brief(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
