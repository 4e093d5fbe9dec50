"""Scores every later scan of a patient, as forecast from their first one, two and three scans."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from tcd_fast.choices import MAX_HORIZON
from tcd_fast.cohort.history import History
from tcd_fast.cohort.readings import Readings
from tcd_fast.doses.course import MONTHS
from tcd_fast.evaluation import intervals
from tcd_fast.evaluation.intervals import Estimate
from tcd_fast.evaluation.metrics import crps, mean_squared_error
from tcd_fast.evaluation.ratio_baselines import RatioBaselines
from tcd_fast.forecast.prospect import Prospect
from tcd_fast.formats.grid import Matrix
from tcd_fast.imaging.levels import with_striatum
from tcd_fast.imaging.names import REGIONS
from tcd_fast.model.calibration import COVERAGE
from tcd_fast.model.config import Config
from tcd_fast.runtime.seeds import seed_of

MOST_SCANS = 3
DRAWS = 99  # Their 5th and 95th, in order, bound a hundredth 90 times in 100.
MIN_RATIO = 0.1  # Relative changes are taken of at least this ratio, to avoid dividing by zero.
FOUR = slice(len(REGIONS))


@dataclass(frozen=True)
class VisitScores:
    """Of the forecasts of one scan. The dictionaries are by method."""

    subject: str
    visit: int  # Which of the patient's scans it is.
    month: float  # Since their first.
    scans: int  # How many it was forecast from.
    mse: dict[str, float]
    sbr_error: dict[str, float]  # The mean absolute error of the four regions.
    change_error: dict[
        str, float
    ]  # That of the striatum's change, in percent of the latest scan's.
    crps: dict[str, float]  # Of the four regions.
    covered: np.ndarray  # (4,): whether the interval holds each region's ratio.
    covered_by_draws: np.ndarray | None


class Horizon(BaseModel):
    """Means over the patients with a scan near that month, forecast from their first `scans`."""

    months: int  # Since the first scan.
    scans: int
    patients: int
    mse: dict[str, float]  # These four are as in `VisitScores`.
    sbr_error: dict[str, float]
    change_error: dict[str, float]
    crps: dict[str, float]
    mse_over: dict[str, Estimate]  # The expected image's, over each other method's.
    sbr_error_over: dict[str, Estimate]  # Also over "one_scan": its own from the first scan alone.
    coverage: Estimate
    draw_coverage: Estimate | None  # Of the draws' 90% range.


def score_visits(
    subject: str,
    patient: History,
    prospects: Sequence[Prospect],
    baselines: RatioBaselines | None,
    config: Config,
    seed: int,
) -> Iterator[VisitScores]:
    """The `prospects` are from the first scan, the first two, and so on."""
    readings, cores = Readings.of(patient), patient.cores
    for scans, prospect in enumerate(prospects, 1):
        known, drawn = readings.first(scans), prospect.drawn_ratios(DRAWS, seed, subject)
        for visit in range(scans, len(patient)):
            month = float(patient.months[visit])
            ahead = round(month) - prospect.history.now if config.has_two_levels else MONTHS
            if ahead > MAX_HORIZON:
                break
            latest, truth = with_striatum(readings.levels[[scans - 1, visit]])
            expected, low, high = np.transpose(
                [(r.expected, r.low, r.high) for r in prospect.ratios(ahead).values()]
            )
            ratios = {"expected": expected, "copy": latest}
            images = {
                "expected": prospect.expected(ahead),
                "copy": cores[scans - 1],
                "anchor": prospect.anchor(ahead),
            }
            draws = {"expected": None if drawn is None else drawn[:, ahead]}
            if baselines:
                ratios |= baselines.forecast(known, month)
                rng = np.random.default_rng(seed_of(seed, subject, visit))
                draws["mixed"] = baselines.mixed_draws(known, month, DRAWS, rng)
            misses = {name: np.abs(values - truth) for name, values in ratios.items()}
            yield VisitScores(
                subject,
                visit,
                month,
                scans,
                mse={
                    name: mean_squared_error(image, cores[visit], patient.weights, config.max_ratio)
                    for name, image in images.items()
                    if image is not None
                },
                sbr_error={name: miss[FOUR].mean() for name, miss in misses.items()},
                change_error={
                    name: 100 * miss[-1] / max(latest[-1], MIN_RATIO)
                    for name, miss in misses.items()
                },
                crps={
                    name: float(crps(own, truth)[FOUR].mean())
                    for name, own in draws.items()
                    if own is not None
                },
                covered=_holds(low, high, truth),
                covered_by_draws=_range_holds(draws["expected"], truth),
            )


def by_horizon(visits: Sequence[VisitScores]) -> list[Horizon]:
    """Of a patient's scans near one month, the nearest counts."""
    groups: dict[tuple[int, int], dict[str, VisitScores]] = defaultdict(dict)
    for each in sorted(visits, key=lambda each: abs(each.month - nominal(each.month))):
        groups[nominal(each.month), each.scans].setdefault(each.subject, each)
    from_one = {(v.subject, v.visit): v.sbr_error["expected"] for v in visits if v.scans == 1}

    def describe(months: int, scans: int, own: list[VisitScores]) -> Horizon:
        columns = {
            metric: {
                name: np.array([getattr(v, metric)[name] for v in own])
                for name in getattr(own[0], metric)
            }
            for metric in ("mse", "sbr_error", "change_error", "crps")
        }
        over = {
            metric: {
                name: intervals.ratio(columns[metric]["expected"], values)
                for name, values in columns[metric].items()
                if name != "expected"
            }
            for metric in ("mse", "sbr_error")
        }
        paired = [
            (v.sbr_error["expected"], from_one[key])
            for v in own
            if (key := (v.subject, v.visit)) in from_one
        ]
        if scans > 1 and paired:
            over["sbr_error"]["one_scan"] = intervals.ratio(*np.transpose(paired))
        drawn = [v.covered_by_draws for v in own if v.covered_by_draws is not None]
        return Horizon(
            months=months,
            scans=scans,
            patients=len(own),
            **{m: {name: v.mean() for name, v in values.items()} for m, values in columns.items()},
            mse_over=over["mse"],
            sbr_error_over=over["sbr_error"],
            coverage=intervals.share(np.array([v.covered for v in own])),
            draw_coverage=intervals.share(np.array(drawn)) if drawn else None,
        )

    return [describe(*key, list(own.values())) for key, own in sorted(groups.items())]


def nominal(month: float) -> int:
    """Month 6, or the nearest whole year. A visit is more often late than early."""
    return 6 if month < 8.8 else 12 * max(round((month - 1) / 12), 1)


def _holds(low: Matrix, high: Matrix, truth: Matrix) -> np.ndarray:
    return ((low <= truth) & (truth <= high))[FOUR]


def _range_holds(draws: Matrix | None, truth: Matrix) -> np.ndarray | None:
    if draws is None:
        return None
    low, high = np.quantile(draws, [0.5 - COVERAGE / 2, 0.5 + COVERAGE / 2], 0, method="weibull")
    return _holds(low, high, truth)
