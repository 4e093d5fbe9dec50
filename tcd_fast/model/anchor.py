"""The anchor: a linear mean image, fitted by least squares on the training patients.

    d = screening − mean screening
    A = mean follow-up + Σₖ cₖ Fₖ(d)
    anchor = A + g · surround · (A − 1)

The filters Fₖ keep what is particular to a patient and drop that scan's noise. They are:

    Gσ ∗ d                                  Gaussian blurs
    gate · (G₂ ∗ d)                         more of the blur in the striatum, and at edges
    p · (Gw ∗ (p d)) / (Gw ∗ p² + floor)    the local amount of each pattern p in d
    binding · (the mean of d over the rest of the brain)

A blur alone would drop anatomy with the noise. The patterns are the ways in which anatomy varies:
the mean scan shifted, sharpened or brightened. The last filter undoes noise in the reference.

g is the relative change in binding that goes with the patient's doses (`DoseAssociation`), and
`surround` confines it to the striatum.
"""

import torch
from torch import Tensor, nn

from tcd_fast.cohort.pairs import Conditioning
from tcd_fast.formats import grid
from tcd_fast.model.association import Association
from tcd_fast.model.linear import BLURS, Blur, LinearForecast
from tcd_fast.model.mean import Fit, MeanImage
from tcd_fast.model.yearly_dose import DoseAssociation

PATTERNS = 5  # The mean scan's gradient along three axes, its detail, and its specific binding.
WINDOWS = (4.0, 8.0)  # The widths w, in voxels, over which a pattern's amount is measured.
GATES = 2  # The striatum and the edges, where more of a deviation is real.


class Anchor(MeanImage):
    def __init__(self) -> None:
        super().__init__()
        self.image = AnatomicalForecast()
        self.dose = DoseAssociation()

    def forward(self, given: Conditioning[Tensor]) -> Tensor:
        """In the dtype of the screening scans."""
        return self._with_doses(self.image(given.screening), given.doses)

    def fit(self, given: Conditioning[Tensor], followup: Tensor, weights: Tensor) -> Fit:
        """A patient's own follow-up is in the cohort's mean, which shrinks their residual.

        Scaling it by P / (P − 1) takes that out, so it is as large as a new patient's will be.
        """
        self.image.fit(given.screening, followup, weights)
        anchors, patients = self.image(given.screening), len(given)
        forecast, observed = (
            torch.stack([self.image.levels(slab) for slab in slabs])
            for slabs in (anchors, followup)
        )
        self.dose.fit(given.doses, forecast[:, 0], *(observed - forecast).T)
        covariance = 1e-6 * torch.eye(grid.SLICES).to(forecast)
        for anchor, later in zip(self._with_doses(anchors, given.doses), followup, strict=True):
            residual = (later.float() - anchor) * patients / (patients - 1)
            anchor.copy_(later - residual)
            rows = residual.flatten(1)
            covariance += rows @ rows.T / (patients * rows.shape[1])
        return Fit(anchors, covariance)

    def cohort_mean(self) -> Tensor:
        return self.image.mean_followup

    def association(self) -> Association | None:
        return self.dose.estimate()

    def _with_doses(self, anchors: Tensor, doses: Tensor) -> Tensor:
        for anchor, course in zip(anchors, doses, strict=True):
            gain = self.dose(course, self.image.levels(anchor)[0])
            anchor += gain * self.image.surround[grid.CORE] * (anchor - 1)
        return anchors


class AnatomicalForecast(LinearForecast):
    """A, the anchor before doses."""

    surround: Tensor  # 1 in and near the cohort's striatum, 0 far from it.
    gates: Tensor
    patterns: Tensor
    duals: Tensor  # p / (Gw ∗ p² + floor), for each window and pattern.
    zones: Tensor  # The weights of the striatum, and of the rest of the brain.

    def __init__(self) -> None:
        super().__init__(len(BLURS) + GATES + PATTERNS * len(WINDOWS) + 1)
        self.windows = nn.ModuleList(map(Blur, WINDOWS))
        self._derive_maps()
        self.register_load_state_dict_post_hook(AnatomicalForecast._derive_maps)

    def fit_means(self, screening: Tensor, followup: Tensor) -> None:
        super().fit_means(screening, followup)
        self._derive_maps()

    def filters(self, deviation: Tensor) -> list[Tensor]:
        blurred = super().filters(deviation)
        images = [*blurred, *(self.gates * blurred[BLURS.index(2.0)])]
        overlaps = self.patterns * deviation
        for window, dual in zip(self.windows, self.duals, strict=True):
            images += [*window(overlaps).mul_(dual)]
        # The rest of the brain shows how far noise has moved the occipital reference.
        return [*images, self.levels(deviation[grid.CORE])[1] * self.patterns[-1]]

    def levels(self, slab: Tensor) -> Tensor:
        """The mean of 14 slices over the cohort's striatum, and over the rest of its brain."""
        return self.zones.flatten(1) @ slab.flatten().to(self.zones)

    def _derive_maps(self, *_: object) -> None:
        """All that follows from the mean screening scan, and so is not stored."""
        mean = self.mean_screening
        fine, coarse = (self.blurs[BLURS.index(sigma)] for sigma in (1.0, 2.0))
        smooth = fine(mean)
        striatum, binding = (2 * (mean - 1.1)).clamp(0, 1), (mean - 1).clamp(min=0)
        surround = (10 * coarse(striatum)).clamp(max=1)
        gradients = torch.stack(torch.gradient(smooth))
        patterns = torch.stack([*gradients, smooth - coarse(mean), binding])
        power = patterns.square()
        floor = power.mean((1, 2, 3), keepdim=True) + 1e-9
        brain = (10 * (mean - 0.8)).clamp(0, 1) * (1 - surround)
        zones = torch.stack([striatum * binding, brain])[:, grid.CORE]
        maps = {
            "surround": surround,
            "gates": torch.stack([striatum, 10 * gradients[1:].norm(dim=0) * (1 - surround)]),
            "patterns": patterns,
            "duals": torch.stack([patterns / (window(power) + floor) for window in self.windows]),
            "zones": zones / (zones.sum((1, 2, 3), keepdim=True) + 1e-9),
        }
        for name, image in maps.items():
            self.register_buffer(name, image, persistent=False)
