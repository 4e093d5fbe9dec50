"""What the anatomy's U-Net learns from: some of a patient's scans, with the others as the target.

Scans have independent noise, so the best forecast of the others is the anatomy without noise
(Lehtinen and colleagues, 2018). The target is brought to the anchor's levels, which leaves the
decline to level 1.
"""

from collections.abc import Sequence

import numpy as np
import torch

from tcd_fast.cohort.history import History
from tcd_fast.cohort.readings import Readings
from tcd_fast.formats import grid
from tcd_fast.imaging.levels import Leveller, measure_levels
from tcd_fast.model.anatomy import COARSE_PLANE, OUTPUT_UNIT, SCAN_SLICES, coarsened
from tcd_fast.model.two_level import TwoLevelModel

MAX_EXAMPLES = 6  # Of one patient, so that those with many scans do not outweigh the others.


class Examples:
    """Slice s of example e has the index 14 e + s."""

    @torch.no_grad()
    def __init__(
        self, model: TwoLevelModel, patients: Sequence[History], readings: Sequence[Readings]
    ) -> None:
        count = sum(len(_choices(len(patient))) for patient in patients)
        shape = count, SCAN_SLICES + 2 * grid.SLICES, *COARSE_PLANE
        images = model.levels.new_empty(shape, dtype=torch.float16)
        rows: list[tuple[torch.Tensor, torch.Tensor]] = []
        self.deviations, self.targets = images[:, : -grid.SLICES], images[:, -grid.SLICES :]
        for patient, own in zip(patients, readings, strict=True):
            scans = model.levels.new_tensor(patient.scans)
            anchors, cores = model.anatomy.linear(scans), patient.cores
            level = Leveller(anchors.mean(0).cpu().numpy(), patient.regions)
            weights = coarsened(scans.new_tensor(patient.weights[None]))
            for given in _choices(len(patient)):
                anchor = anchors[given].mean(0)
                levels = measure_levels(anchor.cpu().numpy(), patient.regions)
                others = scans.new_tensor(level(np.delete(cores, given, 0).mean(0), levels))
                deviations = model.anatomy.deviations(scans[given].mean(0), anchor)
                target = coarsened(others - anchor) / OUTPUT_UNIT
                self.deviations[len(rows)], self.targets[len(rows)] = deviations, target
                rows.append((weights, model.anatomy_code(own.noise[given])))
        self.weights, self.codes = map(torch.stack, zip(*rows, strict=True))

    def __len__(self) -> int:
        return len(self.targets) * grid.SLICES


class AnchorMisses:
    """Held-out patients: how far each one's first follow-up is from the anchor's forecast of it."""

    @torch.no_grad()
    def __init__(
        self, model: TwoLevelModel, patients: Sequence[History], readings: Sequence[Readings]
    ) -> None:
        rows, held = [], model.levels.new_tensor
        for patient, own in zip(patients, readings, strict=True):
            scan, (first, later) = held(patient.scans[0]), patient.first(2).cores
            anchor = model.anatomy.linear(scan[None])[0]
            ahead = model.progression.outlook(own.first(1), own.months[1:2]).expected[0]
            image = anchor.cpu().numpy()
            miss = held(later - Leveller(image, patient.regions)(image, ahead))
            copying = held((patient.weights * (later - first) ** 2).mean())
            seen = model.anatomy.deviations(scan, anchor), model.anatomy_code(own.noise[:1])
            rows.append((*seen, miss.half(), held(patient.weights), copying))
        self.deviations, self.codes, self.misses, self.weights, self.copying = map(
            torch.stack, zip(*rows, strict=True)
        )


def _choices(scans: int) -> list[list[int]]:
    """Each scan alone, and the first two, three and so on."""
    choices = []
    for last in range(scans):
        choices.append([last])
        if 0 < last < scans - 1:
            choices.append(list(range(last + 1)))
    return choices[:MAX_EXAMPLES]
