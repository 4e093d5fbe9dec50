"""From each patient's scores to the figures and verdicts of metrics.json."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from tcd_fast.doses.course import MONTHS
from tcd_fast.evaluation import intervals
from tcd_fast.evaluation.baselines import BASELINES
from tcd_fast.evaluation.horizons import MIN_RATIO, Horizon, VisitScores, by_horizon
from tcd_fast.evaluation.intervals import MIN_PATIENTS, Estimate
from tcd_fast.evaluation.metrics import IMAGE_METRICS, TEXTURES
from tcd_fast.evaluation.ratio_baselines import RATIO_BASELINES
from tcd_fast.evaluation.scoring import Scores
from tcd_fast.formats import grid
from tcd_fast.formats.grid import Matrix
from tcd_fast.imaging.names import MEASURES, REGIONS
from tcd_fast.model.association import DOSE_UNIT, Association
from tcd_fast.model.run import Run

METRICS = ("mse", "mae", "ssim", "sbr_error", "striatum_error")
TIE = 1e-4  # Two forecasts that are the same differ by this much through rounding.
OWN_NOISE = 0.15  # A draw has its patient's noise if it is within this share of the follow-up's.
AGAINST = {"better": "beats", "worse": "loses to", "unclear": "is not clearly better than"}
RIVALS = {
    "regression": "the regression",
    "mixed": "the mixed-effects model",
    "anchor": "its anchor",
}


class Method(BaseModel):
    mse: float
    mae: float
    ssim: float
    sbr_error: float  # Mean absolute error of the four regions' binding ratios.
    striatum_error: float  # Absolute error of their mean.
    intervals: dict[str, Estimate]  # By metric.
    over_copy: dict[str, Estimate]
    slices: dict[str, list[float]]  # By image metric, for slices 34 to 47.


class Comparison(BaseModel):
    """The expected image's error as a share of another method's."""

    metric: str
    against: str
    ratio: Estimate

    def outcome(self) -> str:
        low, high = self.ratio.low or 0, self.ratio.high or np.inf
        return "better" if high < 1 - TIE else "worse" if low > 1 + TIE else "unclear"

    def figures(self) -> str:
        name = {"mse": "MSE", "sbr_error": "binding-ratio error"}[self.metric]
        low, high = self.ratio.low, self.ratio.high
        interval = "" if low is None else f", 95% interval {low:.3f} to {high:.3f}"
        return f"{name} {self.ratio.value:.3f} of {self.against}{interval}"


class Metrics(BaseModel):
    """The content of metrics.json. All but `horizons` is of month 12, from the first scan."""

    simulated: bool  # Whether the training patients or the scored ones were simulated.
    subjects: list[str]
    passed_over: int  # Patients not scored because the run was trained or calibrated on them.
    # Scored patients who have the id of one that the run saw, but whose scans show another person.
    namesakes: list[str]
    flags: dict[str, list[str]]  # Of the scored patients whose scans have any.
    verdict: str
    methods: dict[str, Method]
    comparisons: list[Comparison]
    coverage: dict[str, Estimate]  # Of the 90% intervals: by measure, and "regions" for all four.
    draw_over_truth: dict[str, Estimate]  # By texture.
    draws_with_own_noise: Estimate  # The share of patients; see OWN_NOISE.
    horizons: list[Horizon]
    # The relative change of the striatum's ratio for each 100 mg a day: as the run estimated it
    # from its training patients, by timing and for the first that was found, and as it shows in
    # these forecasts.
    dose_associations: list[Association]
    dose_association: Association | None
    forecast_dose_slope: float | None

    def table_1(self) -> list[dict[str, float | str]]:
        """A row for each slice and one for the mean: copy, then each forecast and its gain."""
        labels = [*map(str, range(grid.FIRST_SLICE, grid.FIRST_SLICE + grid.SLICES)), "mean"]
        columns: dict[str, Matrix] = {}
        for method in ("copy", "draw", "expected"):
            for metric, values in self.methods[method].slices.items():
                own = columns[f"{method}_{metric}"] = np.append(values, np.mean(values))
                if method != "copy":
                    columns[f"{method}_{metric}_gain"] = own / columns[f"copy_{metric}"] - 1
        return [
            {"slice": label, **{name: float(column[row]) for name, column in columns.items()}}
            for row, label in enumerate(labels)
        ]


def patient_metrics(scores: Scores, method: str) -> dict[str, float]:
    errors = np.abs(scores.ratios[method] - scores.true_ratios)
    images = dict(zip(IMAGE_METRICS, scores.images[method].mean(1).tolist(), strict=True))
    return images | {
        "sbr_error": float(errors[: len(REGIONS)].mean()),
        "striatum_error": errors[-1],
    }


def summarise(
    run: Run,
    patients: Sequence[Scores],
    visits: Sequence[VisitScores],
    passed_over: int,
    simulated: bool,
) -> Metrics:
    values = {}
    for method in patients[0].images:
        rows = [patient_metrics(scores, method) for scores in patients]
        values[method] = {metric: np.array([row[metric] for row in rows]) for metric in METRICS}
    methods = list(values)
    from_one = {(v.subject, v.visit): v.sbr_error for v in visits if v.scans == 1}
    yearly = [from_one.get((scores.subject, scores.visit), {}) for scores in patients]
    on_ratios = [name for name in RATIO_BASELINES if all(name in errors for errors in yearly)]
    values |= {name: {"sbr_error": np.array([own[name] for own in yearly])} for name in on_ratios}

    def describe(method: str) -> Method:
        own, by_slice = values[method], np.mean([p.images[method] for p in patients], 0)
        return Method(
            **{metric: own[metric].mean() for metric in METRICS},
            intervals={metric: intervals.mean(own[metric]) for metric in METRICS},
            over_copy={m: intervals.ratio(own[m], values["copy"][m]) for m in METRICS},
            slices=dict(zip(IMAGE_METRICS, by_slice.tolist(), strict=True)),
        )

    def compare(metric: str, rivals: Sequence[str]) -> Comparison:
        best = min(rivals, key=lambda rival: values[rival][metric].mean())
        ratio = intervals.ratio(values["expected"][metric], values[best][metric], len(rivals))
        return Comparison(metric=metric, against=best, ratio=ratio)

    comparisons = [compare("mse", BASELINES), compare("sbr_error", [*BASELINES, *on_ratios])]
    comparisons.append(compare("sbr_error", ["shuffled_ledd"]))
    comparisons += [compare("sbr_error", [name]) for name in on_ratios]
    if "anchor" in values:
        comparisons.append(compare("mse", ["anchor"]))
    horizons, associations = by_horizon(visits), run.associations
    noise = np.array([p.textures[0, :1] / p.textures[1, :1] for p in patients])
    covered = np.array([np.diff(p.intervals >= p.true_ratios, axis=0)[0] for p in patients])
    coverage = dict(zip(MEASURES, covered.T[..., None], strict=True))
    coverage["regions"] = covered[:, : len(REGIONS)]
    textures = zip(TEXTURES, np.transpose([p.textures for p in patients]), strict=True)
    return Metrics(
        simulated=simulated,
        subjects=[scores.subject for scores in patients],
        passed_over=passed_over,
        namesakes=[p.subject for p in patients if p.subject in run.manifest.identities],
        flags={scores.subject: scores.flags for scores in patients if scores.flags},
        verdict=_verdict(len(patients), comparisons, horizons),
        methods={method: describe(method) for method in methods},
        comparisons=comparisons,
        coverage={name: intervals.share(hits) for name, hits in coverage.items()},
        draw_over_truth={name: intervals.ratio(*pair) for name, pair in textures},
        draws_with_own_noise=intervals.share(np.abs(noise - 1) <= OWN_NOISE),
        horizons=horizons,
        dose_associations=associations,
        dose_association=max(associations, key=lambda each: each.found, default=None),
        forecast_dose_slope=_dose_slope(patients),
    )


def _dose_slope(patients: Sequence[Scores]) -> float | None:
    """From each patient's forecasts under their own doses and under another's."""
    more = np.array([p.more_dose for p in patients]) / DOSE_UNIT
    own, other = (
        np.array([p.ratios[method][-1] for p in patients])
        for method in ("expected", "shuffled_ledd")
    )
    level = np.maximum((own + other) / 2, MIN_RATIO)
    return float(more @ (own - other) / (more**2 @ level)) if more.any() else None


def _verdict(patients: int, comparisons: Sequence[Comparison], horizons: Sequence[Horizon]) -> str:
    if patients < MIN_PATIENTS:
        return (
            f"Too few patients ({patients}) to say whether the model beats the best baseline or"
            f" doses help: that takes at least {MIN_PATIENTS}."
        )
    image, ratios, doses, *others = comparisons
    helps = {"better": "help", "worse": "do harm", "unclear": "do not clearly help"}
    sentences = [
        f"On {patients} held-out patients the model {AGAINST[image.outcome()]} the best baseline on"
        f" images ({image.figures()}) and {AGAINST[ratios.outcome()]} the best on binding ratios"
        f" ({ratios.figures()})."
    ]
    sentences += [
        f"It {AGAINST[other.outcome()]} {RIVALS[other.against]} ({other.figures()})."
        for other in others
        if other.against != ratios.against
    ]
    sentences.append(f"Doses {helps[doses.outcome()]} ({doses.figures()}).")
    return " ".join(sentences + _other_horizons(horizons))


def _other_horizons(horizons: Sequence[Horizon]) -> list[str]:
    sentences = []
    for horizon in horizons:
        if horizon.scans == 1 and horizon.months != MONTHS and horizon.patients >= MIN_PATIENTS:
            rivals = {name: e for name, e in horizon.sbr_error.items() if name != "expected"}
            best = min(rivals, key=rivals.__getitem__)
            found = Comparison(metric="sbr_error", against=best, ratio=horizon.sbr_error_over[best])
            sentences.append(
                f"At month {horizon.months} it {AGAINST[found.outcome()]} the best baseline"
                f" ({found.figures()})."
            )
    return sentences
