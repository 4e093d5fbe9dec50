"""Scores a run on its cohort's test patients: `python bench/accuracy.py RUN COHORT`."""

import sys
from pathlib import Path

import numpy as np
import torch

from tcd_fast.data import grid
from tcd_fast.data.cohort import Cohort
from tcd_fast.forecast.predictor import Case, Predictor, Settings
from tcd_fast.model.device import chosen
from tcd_fast.model.run import Run


def main(run_folder, cohort_folder):
    run, cohort = Run.load(run_folder), Cohort.load(cohort_folder)
    if run.manifest.cohort_fingerprint != cohort.manifest.fingerprint:
        sys.exit("The run was trained on another cohort, which may hold these test patients.")
    config, test = run.manifest.config, cohort.split("test")
    screening, followup = test.screening.astype(np.float32), test.followup.astype(np.float32)
    images = {"copy": screening[:, grid.CORE]}
    anchors = run.model.anchors(torch.from_numpy(screening), torch.from_numpy(test.doses))
    if anchors is not None:
        images["anchor"] = anchors.numpy()
    cases = [Case(str(i), screening[i], tuple(test.doses[i])) for i in range(len(test))]
    with chosen() as device:
        forecasts = Predictor(run.model, device)(
            cases, Settings(config.sampling_steps, solver=config.solver)
        )
    images["expected"] = np.stack([forecast.expected for forecast in forecasts])
    images["draw"] = np.stack([forecast.draws[0] for forecast in forecasts])
    errors = {n: (test.weights[:, None] * (x - followup) ** 2).sum() for n, x in images.items()}
    print(f"ROI-weighted MSE over that of copying, {len(test)} test patients")
    for name, error in errors.items():
        print(f"{name:10}{error / errors['copy']:.3f}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
