"""A forecast in a reader's terms: binding ratios, their intervals, and reasons for doubt."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tcd_fast.doses.course import Doses
from tcd_fast.forecast.predictor import Images, Wanted
from tcd_fast.forecast.prospect import Prospect
from tcd_fast.formats.grid import Matrix
from tcd_fast.imaging.quality_features import measure_features
from tcd_fast.imaging.regions import asymmetry
from tcd_fast.model.calibration import Calibration, Ratio


@dataclass(frozen=True)
class Prediction:
    """One patient under one course of doses, at one horizon."""

    prospect: Prospect
    month: int
    images: Images
    ratios: dict[str, Ratio]
    draw_ratios: Matrix  # (draws, 5): MEASURES, as measured on each draw.
    flags: list[str]

    @classmethod
    def of(
        cls, wanted: Wanted, images: Images, calibration: Calibration, scan_flags: list[str]
    ) -> Self:
        prospect, month, _ = wanted
        history = prospect.history
        unusual = calibration.scan_flags(measure_features(history.latest, history.regions))
        flags = [*scan_flags, *unusual, *prospect.flags(month)]
        drawn = history.regions.ratios(images.draws)
        return cls(prospect, month, images, prospect.ratios(month), drawn, flags)

    @property
    def doses(self) -> Doses:
        """From the latest scan to the horizon."""
        history = self.prospect.history
        return tuple(history.doses[history.now :][: self.month].tolist())

    @property
    def mean_dose(self) -> float | None:
        """Of those that are known."""
        return float(np.nanmean(self.doses)) if np.isfinite(self.doses).any() else None

    @property
    def asymmetry(self) -> dict[str, dict[str, float]]:
        """By "screening" and "expected", then by nucleus."""
        return {
            when: asymmetry({name: getattr(ratio, when) for name, ratio in self.ratios.items()})
            for when in ("screening", "expected")
        }
