"""The folder that `evaluate` writes, beside each patient's page."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tcd_fast.evaluation.scoring import Scores
from tcd_fast.evaluation.summary import METRICS, Metrics, patient_metrics
from tcd_fast.formats.subjects import subject_folder
from tcd_fast.formats.tables import write_table
from tcd_fast.report.pages import INDEX_FILE, write_page
from tcd_fast.store.folders import write_whole

METRICS_FILE = "metrics.json"
METHODS = {
    "expected": "The model's expected image",
    "draw": "One draw, with scan noise of its own",
    "copy": "The screening scan, unchanged",
    "smooth": "The screening scan under the best Gaussian blur",
    "linear": "Regression on the cohort's mean decline and four blurs",
    "shuffled_ledd": "The expected image with another patient's doses",
    "anchor": "The model's own linear parts, without any U-Net",
}
HORIZON_METRICS = ("mse", "sbr_error", "change_error", "crps")
HORIZON_COLUMNS = ("months", "scans", "patients", "method", *HORIZON_METRICS)


def page_name(subject: str) -> str:
    return f"{subject_folder(subject)}_report.html"


def write_evaluation(out: Path, metrics: Metrics, patients: Sequence[Scores]) -> None:
    table = metrics.table_1()
    write_table(out / "table1.csv", list(table[0]), (list(row.values()) for row in table))
    scores = {p.subject: {m: patient_metrics(p, m) for m in metrics.methods} for p in patients}
    rows = (
        [subject, method, *(figures[metric] for metric in METRICS)]
        for subject, methods in scores.items()
        for method, figures in methods.items()
    )
    write_table(out / "patients.csv", ["subject", "method", *METRICS], rows)
    write_table(out / "horizons.csv", HORIZON_COLUMNS, _horizon_rows(metrics))
    write_page(
        out / INDEX_FILE,
        "evaluation.html",
        metrics.simulated,
        metrics=metrics,
        descriptions=METHODS,
        table=table,
        scores=scores,
        page_name=page_name,
    )
    write_whole(out / METRICS_FILE, metrics.model_dump_json(indent=2).encode())


def _horizon_rows(metrics: Metrics) -> Iterator[list[object]]:
    for horizon in metrics.horizons:
        for method in horizon.sbr_error | horizon.mse:
            figures = (getattr(horizon, metric).get(method) for metric in HORIZON_METRICS)
            yield [horizon.months, horizon.scans, horizon.patients, method, *figures]
