"""The publication's kind of model: month 12, from one scan and twelve doses.

`paper` diffuses the image itself. Runs of format 1 may diffuse its difference from an anchor.
"""

from torch import Tensor

from tcd_fast.cohort.pairs import Conditioning
from tcd_fast.model.anchor import Anchor
from tcd_fast.model.association import Association
from tcd_fast.model.coding import ImageCoding, ResidualCoding, ScanCoding
from tcd_fast.model.config import Config
from tcd_fast.model.forecaster import Forecaster
from tcd_fast.model.mean import FlatMean, MeanImage
from tcd_fast.model.treatment import TreatmentEncoder


class OneYearModel(Forecaster):
    """Its code is the treatment encoder's."""

    coding: ScanCoding

    def __init__(self, config: Config) -> None:
        coding = ResidualCoding(config) if config.anchored else ImageCoding(config)
        super().__init__(config, coding, config.treatment.latent)
        self.mean: MeanImage = Anchor() if config.anchored else FlatMean(config.max_ratio / 2)
        self.treatment = TreatmentEncoder(config.treatment).requires_grad_(False)

    def associations(self) -> list[Association]:
        return list(filter(None, [self.mean.association()]))

    def fit_mean(self, given: Conditioning[Tensor], followup: Tensor, weights: Tensor) -> Tensor:
        """Fits the mean image and the coding. Returns the mean images to train the U-Net on."""
        means, covariance = self.mean.fit(given, followup, weights)
        self.coding.fit(covariance)
        return means

    def planes(
        self, given: Conditioning[Tensor], means: Tensor, patients: Tensor, slices: Tensor
    ) -> Tensor:
        return self.coding.planes(given.screening, means, self.mean.cohort_mean(), patients, slices)
