"""Scores a run on held-out patients."""

from pathlib import Path

import torch

from tcd_fast.api.arguments import PathLike, Progress, silent
from tcd_fast.api.models import Model, load_run
from tcd_fast.choices import Precision
from tcd_fast.cohort.stored import Cohort
from tcd_fast.errors import naming
from tcd_fast.evaluation.baselines import BASELINES_FILE, Baselines
from tcd_fast.evaluation.horizons import VisitScores, score_visits
from tcd_fast.evaluation.ratio_baselines import RATIO_BASELINES_FILE, RatioBaselines
from tcd_fast.evaluation.scoring import (
    Forecasted,
    Scores,
    choose_patients,
    forecast_patients,
    score_year,
)
from tcd_fast.evaluation.summary import Metrics, summarise
from tcd_fast.report.evaluation import METRICS_FILE, page_name, write_evaluation
from tcd_fast.report.patient import write_patient
from tcd_fast.runtime.device import working_on
from tcd_fast.runtime.threads import map_ahead
from tcd_fast.store.folders import staged
from tcd_fast.store.manifest import reading_stored
from tcd_fast.store.tensors import load_weights

BY_ID_ALONE = "Here it knows its own patients by id alone, so one who was renamed counts as new."


def evaluate(
    run: PathLike | Model,
    cohort: PathLike,
    out: PathLike,
    *,
    all_unseen: bool = False,
    steps: int | None = None,
    solver: str | None = None,
    seed: int = 0,
    device: str | torch.device | None = None,
    precision: str = Precision.fast,
    on_progress: Progress = silent,
) -> Metrics:
    """Score the cohort's test patients, and write tables and pages to the new folder `out`.

    `all_unseen` scores every split. A patient the run was trained or calibrated on never counts.
    `device` and `precision` are as for `load_run`, if `run` is a folder.
    Returns what `metrics.json` holds.
    """
    model = run if isinstance(run, Model) else load_run(run, device, precision=precision)
    trained, settings = model.run, model.settings(1, steps, solver, seed)
    data, config = Cohort.load(Path(cohort)), trained.manifest.config
    with naming(cohort):
        patients, passed_over = choose_patients(trained.manifest, data, all_unseen)
    simulated = trained.manifest.simulated or data.manifest.simulated

    def score(patient: Forecasted) -> tuple[Scores | None, list[VisitScores]]:
        subject, yearly = patient.member.subject, patient.yearly
        visits = list(
            score_visits(subject, patient.patient, patient.prospects, on_ratios, config, seed)
        )
        if not yearly:
            return None, visits
        page, shown = staging / page_name(subject), {"": [yearly.prediction]}
        write_patient(
            page, trained, subject, shown, followup=yearly.pair.latest, simulated=simulated
        )
        return score_year(patient, yearly, baselines, config.max_ratio), visits

    with staged(Path(out), last=METRICS_FILE) as staging, working_on(model.device):
        baselines = load_weights(Baselines(), model.folder / BASELINES_FILE)
        on_ratios = _ratio_baselines(model)
        forecasts = forecast_patients(model.predictor, data, patients, settings, on_progress)
        scored = list(map_ahead(score, forecasts))
        scores, visits = [s for s, _ in scored if s], [v for _, own in scored for v in own]
        metrics = summarise(trained, scores, visits, passed_over, simulated)
        mismatch = trained.manifest.mismatch(data.manifest.preprocessing)
        known = [BY_ID_ALONE] * bool(mismatch)
        metrics.verdict = " ".join([*mismatch, *known, metrics.verdict])
        write_evaluation(staging, metrics, scores)
    return metrics


def _ratio_baselines(model: Model) -> RatioBaselines | None:
    """A run that an earlier release finished has none."""
    if (
        not (path := model.folder / RATIO_BASELINES_FILE).exists()
        and not model.predictor.two_levels
    ):
        return None
    with reading_stored(path):
        return RatioBaselines.model_validate_json(path.read_bytes())
