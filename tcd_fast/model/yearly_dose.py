"""How striatal binding a year on varies with dose among the training patients.

A pixel loss barely sees the dose, so a network may not learn it. This regression takes each patient
as one observation, which also says how sure the slope is.

    x = (mean dose − (a + b u)) / 100 mg
    observed − u = slope · x (u − 1) + c₀ + c₁ u + c₂ r u + error
    g = slope · x, or 0 unless the slope's 99% interval leaves out zero

u is the striatal uptake forecast without doses, so u − 1 is its binding. a + b u is the usual dose
at that severity, so x is the dose in excess of it. r is the residual over the rest of the brain,
which is noise in the reference. g is the relative change in binding that the anchor applies.
"""

import torch
from scipy.special import stdtrit
from torch import Tensor, nn

from tcd_fast.choices import DoseTiming
from tcd_fast.model.association import DOSE_UNIT, MIN_PATIENTS, Association

CONFIDENCE = 0.99  # Scenarios show the slope to readers, so one found by chance must be rare.


class DoseAssociation(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.range = nn.Buffer(torch.zeros(2))  # The lowest and highest mean dose in training.
        self.usual = nn.Buffer(torch.zeros(2))  # a and b.
        self.slope = nn.Buffer(torch.zeros(()))
        self.margin = nn.Buffer(torch.tensor(torch.inf))

    def forward(self, doses: Tensor, uptake: Tensor) -> Tensor:
        """The relative change in binding, for doses (..., 12). Zero if no association was found."""
        return (self.slope.abs() > self.margin) * self.slope * self._excess(doses, uptake)

    def fit(self, doses: Tensor, uptake: Tensor, residual: Tensor, brain_residual: Tensor) -> None:
        """Takes each patient's doses, u, observed − u, and r."""
        yearly, one = doses.mean(1), torch.ones_like(uptake)
        self.range.copy_(torch.stack(yearly.aminmax()))
        if len(doses) < MIN_PATIENTS or yearly.std() < 1:
            return
        self.usual.copy_(torch.stack([one, uptake], 1).double().pinverse() @ yearly.double())
        excess = self._excess(doses, uptake)
        design = torch.stack(
            [excess * (uptake - 1), one, uptake, brain_residual * uptake], 1
        ).double()
        inverse, freedom = design.pinverse(), len(doses) - design.shape[1]
        estimate = inverse @ residual.double()
        variance = (
            (residual - design @ estimate).square().sum() / freedom * inverse[0].square().sum()
        )
        self.slope.copy_(estimate[0])
        self.margin.copy_(float(stdtrit(freedom, (1 + CONFIDENCE) / 2)) * variance.sqrt())

    def estimate(self) -> Association | None:
        """None if there were too few patients, or they all had one dose."""
        slope, margin = float(self.slope), float(self.margin)
        if margin == torch.inf:
            return None
        ends = slope - margin, slope + margin
        return Association(slope, *ends, abs(slope) > margin, DoseTiming.cumulative, CONFIDENCE)

    def _excess(self, doses: Tensor, uptake: Tensor) -> Tensor:
        """The dose, held inside the training range, beyond what is usual at that severity."""
        yearly = doses.mean(-1).clamp(self.range[0], self.range[1])
        return (yearly - self.usual[0] - self.usual[1] * uptake) / DOSE_UNIT
