"""How close each solver comes to 1000 DDIM steps: `python bench/solvers.py RUN COHORT`.

Uses whole draws of two test patients, with the same noise throughout.
"""

import sys
from pathlib import Path

import numpy as np

import tcd_fast
from tcd_fast.cohort.stored import Cohort
from tcd_fast.forecast.predictor import Question, Wanted
from tcd_fast.forecast.settings import Settings

STEPS = {"ddim": (4, 50, 250), "dpmpp": (4, 10, 20, 30, 40, 45, 50)}


def main(run_folder, cohort_folder):
    known = [patient.first(1) for patient in Cohort.load(cohort_folder).split("test")[:2]]
    predictor = tcd_fast.load_run(run_folder).predictor
    prospects = predictor.prospects([Question(patient, [patient.ahead], "") for patient in known])
    wanted = [Wanted(prospect, 12, str(number)) for number, (prospect,) in enumerate(prospects)]

    def draws(solver, steps):
        return np.stack(
            [each.draws for each in predictor.images(wanted, Settings(steps, solver=solver))]
        )

    solution = draws("ddim", 1000)
    print("Root mean square distance from 1000 DDIM steps, in thousandths of an uptake ratio")
    for solver, counts in STEPS.items():
        for steps in counts:
            distance = np.sqrt(np.mean((draws(solver, steps) - solution) ** 2))
            print(f"{solver:6}{steps:4}{1000 * distance:7.2f}", flush=True)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
