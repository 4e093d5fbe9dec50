"""Small configs of each kind of model, and patients to try them on."""

from dataclasses import replace

import numpy as np

from tcd_fast.cohort.history import whole_course
from tcd_fast.cohort.readings import Readings
from tcd_fast.evaluation.doctor import random_model
from tcd_fast.model.config import PAPER, TINY
from tcd_fast.simulator.patient import draw_patient
from tcd_fast.training.anatomy import AnatomyStage
from tcd_fast.training.diffusion import DiffusionStage
from tcd_fast.training.examples import AnchorMisses, Examples
from tcd_fast.training.progression import fit_progression
from tcd_fast.training.recipes import fit_anchor
from tcd_fast.training.residuals import Residuals
from tcd_fast.training.slices import Slices

# What `tiny` was in format 1.
ANCHORED = TINY.updated(
    {
        "two_level": False,
        "treatment": {
            "hidden": 32,
            "layers": 2,
            "latent": 16,
            "batch_size": 32,
            "learning_rate": 3e-3,
        },
        "training": {"terminal_share": 0.25},
    }
)
NARROW_PAPER = PAPER.updated(ANCHORED.model_dump(include={"unet", "treatment"}))
STAGES = ("anatomy", "two-level diffusion", "one-year diffusion")


def stage_of(name, patients, changes, device, total, **options):
    """One of STAGES, with random weights."""
    model = random_model((ANCHORED if name == STAGES[2] else TINY).updated(changes)).place(device)
    if name == STAGES[2]:
        data = Slices(model, patients)
        data.means = model.fit_mean(data.given, data.followup, data.weights)
        return DiffusionStage(model, data, total, **options)
    given = model, patients, list(map(Readings.of, patients))
    model.progression = fit_progression(given[2], iterations=0)
    fit_anchor(model, patients)
    if name == STAGES[0]:
        return AnatomyStage(model, Examples(*given), AnchorMisses(*given), total, **options)
    return DiffusionStage(model, Residuals(*given), total, **options)


def simulated_readings(study, count, seed):
    """The simulator's patients, with noise put straight on their ratios in place of scans."""
    for number in range(count):
        patient = draw_patient(rng := np.random.default_rng([seed, number]), study)
        bound = 0.45 * np.array(patient.binding).mean(-1).transpose(0, 2, 1).reshape(-1, 4)
        bound *= rng.lognormal(0, 0.03, (len(bound), 1))
        uptake = np.column_stack([1 + bound, np.ones(len(bound))])
        uptake += rng.normal(size=uptake.shape) * [0.05, 0.05, 0.045, 0.045, 0.006]
        levels = uptake * rng.lognormal(0, 0.02, (len(bound), 1)) - 1
        months = np.array([(day - patient.days[0]).days for day in patient.days]) / 30.4375
        known = {"age": (patient.days[0] - patient.born).days / 365.25, "sex": "MF"[patient.female]}
        yield Readings(
            levels, np.zeros((len(months), 3)), months, whole_course(patient.doses), known
        )


def without(readings, name):
    blank = {"covariates": {}, "doses": whole_course([])}
    return replace(readings, **{name: blank[name]})
