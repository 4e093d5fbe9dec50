"""The linear forecast that the anchored presets refine.

    anchor = mean follow-up + Σ coefficient × gate × blur(screening − mean screening)
                            + slope × (dose − mean dose) × striatal binding

The sum keeps what is particular to a patient and drops that scan's noise. One gate is 1 and the
other the cohort's striatum, where more of a deviation is real. The dose is the year's mean, held
inside the training range. A pixel loss barely sees the dose, so a short run would not learn it.
"""

import torch
from torch import Tensor, nn

from tcd_fast.data import grid

BLURS = (0.0, 1.0, 2.0, 4.0)  # Voxels, in three dimensions.
BINDING_BLUR = BLURS.index(1.0)
DOSE_UNIT = 100  # mg a day.
# Shrinks the slope of a small cohort: (a patient's own yearly spread / a plausible slope)².
DOSE_PRIOR = (0.12 / 0.04) ** 2


class Anchor(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.mean_screening = nn.Buffer(torch.zeros(grid.SCREENING_SHAPE))
        self.mean_followup = nn.Buffer(torch.zeros(grid.SLICES, *grid.PLANE))
        self.coefficients = nn.Buffer(torch.zeros(2 * len(BLURS) + 1))  # The slope is last.
        self.dose_range = nn.Buffer(torch.zeros(3))  # Least, mean and most.
        self.spread = nn.Buffer(torch.ones(()))  # Root mean square of a follow-up about its anchor.
        slices, rows, columns = map(_blur_matrices, grid.SCREENING_SHAPE)
        self.slice_blurs = nn.Buffer(slices[:, grid.CORE], persistent=False)
        self.row_blurs = nn.Buffer(rows[:, None], persistent=False)
        self.column_blurs = nn.Buffer(columns[:, None].mT, persistent=False)

    def forward(self, screening: Tensor, doses: Tensor) -> Tensor:
        """(P, 18, H, W) and (P, 12) to (P, 14, H, W) uptake ratios, in the dtype of `screening`."""
        anchors = torch.empty_like(screening[:, grid.CORE])
        for anchor, scan, dose in zip(anchors, screening, self._centred(doses), strict=True):
            anchor.copy_(self.mean_followup + self._features(scan, dose) @ self.coefficients)
        return anchors

    def fit(self, screening: Tensor, doses: Tensor, followup: Tensor, weights: Tensor) -> Tensor:
        """Weighted least squares. Returns each patient's anchor with the means taken without them.

        Those are the anchors to train on: they miss by as much as a new patient's will.
        """
        patients = len(screening)
        for mean, scans in ((self.mean_screening, screening), (self.mean_followup, followup)):
            mean.copy_(sum((scan.float() for scan in scans), torch.zeros_like(mean)) / patients)
        yearly = doses.mean(1)
        self.dose_range.copy_(torch.stack([yearly.min(), yearly.mean(), yearly.max()]))
        centred = self._centred(doses)

        moments = torch.zeros((len(self.coefficients) + 1,) * 2, dtype=torch.float64)
        for scan, dose, later, weight in zip(screening, centred, followup, weights, strict=True):
            deviation = (later - self.mean_followup)[..., None]
            terms = torch.cat([self._features(scan, dose), deviation], -1)
            terms = (terms * weight.sqrt()[..., None]).flatten(0, 2)
            moments += (terms.T @ terms).cpu()
        gram, target = moments[:-1, :-1], moments[:-1, -1]
        ridge = 1e-5 * gram.diagonal() + 1e-6
        ridge[-1] += gram[-1, -1] * DOSE_PRIOR / max(float(centred.square().sum()), 1e-6)
        self.coefficients.copy_(torch.linalg.solve(gram + ridge.diag(), target))

        anchors = self(screening, doses)
        squares = torch.zeros_like(self.spread)
        for anchor, later in zip(anchors, followup, strict=True):
            miss = (later.float() - anchor) * patients / (patients - 1)
            anchor.copy_(later - miss)
            squares += miss.square().mean()
        self.spread.copy_((squares / patients).sqrt().clamp(min=1e-3))
        return anchors

    def _centred(self, doses: Tensor) -> Tensor:
        least, mean, most = self.dose_range.unbind()
        return (doses.mean(1).clamp(least, most) - mean) / DOSE_UNIT

    def _features(self, scan: Tensor, dose: Tensor) -> Tensor:
        """(18, H, W) to (14, H, W, coefficients)."""
        across = self.slice_blurs @ (scan - self.mean_screening).flatten(1)
        blurred = self.row_blurs @ across.unflatten(2, grid.PLANE) @ self.column_blurs
        mean = self.mean_screening[grid.CORE]
        striatum = (2 * (mean - 1.1)).clamp(0, 1)
        binding = striatum * (mean + blurred[BINDING_BLUR] - 1)
        return torch.cat([blurred, striatum * blurred, dose * binding[None]]).movedim(0, -1)


def _blur_matrices(length: int) -> Tensor:
    """(blurs, length, length): each row is a Gaussian cut at three deviations, summing to one."""
    distance = torch.arange(length)[:, None] - torch.arange(length)
    sigmas = torch.tensor(BLURS).clamp(min=1e-3)[:, None, None]
    kernels = torch.exp(-((distance / sigmas) ** 2) / 2) * (distance.abs() <= 3 * sigmas)
    return kernels / kernels.sum(-1, keepdim=True)
