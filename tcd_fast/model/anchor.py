"""The linear forecast that the anchored presets refine.

Its filters keep what is particular to a patient and drop that scan's noise. A blur alone would also
drop real detail, so the patient is described, locally, in the terms in which anatomy varies: the
mean scan shifted, sharpened or brightened.
"""

import torch
from torch import Tensor, nn

from tcd_fast.data import grid
from tcd_fast.model.association import DoseAssociation
from tcd_fast.model.linear import BLURS, Blur, LinearForecast

PATTERNS = 5  # The mean scan's gradient along three axes, its detail, and its specific binding.
WINDOWS = (4.0, 8.0)  # Over which a pattern's amount is measured, in voxels.
GATES = 2  # The striatum and the edges, where more of a deviation is real.


class Anchor(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.image = AnatomicalForecast()
        self.dose = DoseAssociation()
        self.spread = nn.Buffer(torch.ones(()))  # Root mean square of a follow-up about its anchor.
        # Turns independent noise into noise that is correlated across slices as that miss is.
        self.slice_mixing = nn.Buffer(torch.eye(grid.SLICES))

    def forward(self, screening: Tensor, doses: Tensor) -> Tensor:
        """(P, 18, H, W) and (P, 12) to (P, 14, H, W) uptake ratios, in the dtype of `screening`."""
        return self._with_doses(self.image(screening), doses)

    def fit(self, screening: Tensor, doses: Tensor, followup: Tensor, weights: Tensor) -> Tensor:
        """Returns each patient's anchor with the means taken without them.

        Those are the anchors to train on: they miss by as much as a new patient's will.
        """
        self.image.fit(screening, followup, weights)
        anchors, patients = self.image(screening), len(screening)
        forecast, observed = (
            torch.stack([self.image.levels(slab) for slab in slabs])
            for slabs in (anchors, followup)
        )
        self.dose.fit(doses, forecast[:, 0], *(observed - forecast).T)
        covariance = 1e-6 * torch.eye(grid.SLICES).to(self.spread)
        for anchor, later in zip(self._with_doses(anchors, doses), followup, strict=True):
            miss = (later.float() - anchor) * patients / (patients - 1)
            anchor.copy_(later - miss)
            covariance += miss.flatten(1) @ miss.flatten(1).T / (patients * miss[0].numel())
        variances = covariance.diagonal()
        self.spread.copy_(variances.mean().sqrt())
        root = torch.linalg.cholesky((covariance + 1e-5 * variances.diag()).double())
        self.slice_mixing.copy_(root / root.norm(dim=1, keepdim=True))
        return anchors

    def _with_doses(self, anchors: Tensor, doses: Tensor) -> Tensor:
        for anchor, regimen in zip(anchors, doses, strict=True):
            gain = self.dose(regimen, self.image.levels(anchor)[0])
            anchor += gain * self.image.surround[grid.CORE] * (anchor - 1)
        return anchors


class AnatomicalForecast(LinearForecast):
    surround: Tensor  # 1 in and near the cohort's striatum, 0 far from it.
    gates: Tensor
    patterns: Tensor
    duals: Tensor  # By window: each pattern over its power there.
    zones: Tensor  # The weights of `levels`.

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
