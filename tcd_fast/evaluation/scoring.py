"""Forecasts held-out patients by every method, and scores each against the true follow-up."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from tcd_fast.choices import MAX_HORIZON
from tcd_fast.cohort.history import History
from tcd_fast.cohort.stored import Cohort, Member
from tcd_fast.doses.course import MONTHS
from tcd_fast.errors import InputError
from tcd_fast.evaluation.baselines import Baselines
from tcd_fast.evaluation.horizons import MOST_SCANS
from tcd_fast.evaluation.metrics import image_metrics, texture
from tcd_fast.forecast.prediction import Prediction
from tcd_fast.forecast.predictor import Predictor, Question, Wanted
from tcd_fast.forecast.prospect import Prospect
from tcd_fast.forecast.settings import Settings
from tcd_fast.formats.grid import Image, Matrix
from tcd_fast.model.run import RunManifest, usable
from tcd_fast.runtime.seeds import stream


@dataclass(frozen=True)
class Scores:
    """One patient's, at month 12. Ratios are in the order of regions.MEASURES."""

    subject: str
    visit: int  # Which of the patient's scans that is.
    images: dict[str, Matrix]  # By method: `image_metrics`.
    ratios: dict[str, Matrix]  # By method.
    true_ratios: Matrix
    intervals: Matrix  # (2, 5): low and high.
    textures: Matrix  # (2, 3): the draw's and the follow-up's.
    more_dose: float  # The mean dose, less that of `shuffled_ledd`.
    flags: list[str]  # Of the scans.


class Yearly(NamedTuple):
    """A patient's forecast of month 12 from their first scan."""

    pair: History
    prediction: Prediction
    shuffled: Prospect  # Under another patient's doses.


class Forecasted(NamedTuple):
    member: Member
    patient: History
    prospects: list[Prospect]  # From the first scan, the first two, and so on.
    yearly: Yearly | None


def choose_patients(
    run: RunManifest, cohort: Cohort, every_split: bool
) -> tuple[dict[int, History], int]:
    """The patients to score by index, and how many are passed over because the run saw them."""
    members = cohort.manifest.members
    wanted = [i for i, member in enumerate(members) if every_split or member.split == "test"]
    seen = run.has_seen(cohort)
    unseen = [i for i in wanted if not seen[i]]
    if not unseen:
        raise InputError(
            f"has no patient to score: the run was trained or calibrated on all {len(wanted)}"
            if wanted
            else "has no test patient; a cohort needs at least 4 patients for one"
        )
    if not (patients := usable(cohort, unseen, run.config)):
        raise InputError(
            "has no patient to score: this run needs a scan at month 12 and twelve doses"
        )
    return patients, len(wanted) - len(unseen)


def forecast_patients(
    predictor: Predictor,
    cohort: Cohort,
    patients: Mapping[int, History],
    settings: Settings,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> Iterator[Forecasted]:
    indices, members, size = list(patients), cohort.manifest.members, predictor.drawer.slabs
    pairs = cohort.pairs(indices)
    # Each patient takes the doses of their neighbour in a random circle, so none keeps their own.
    ring = np.take(indices, torch.randperm(len(indices), generator=stream(settings.seed, "ring")))
    donors = dict(zip(ring.tolist(), np.roll(ring, 1).tolist(), strict=True))

    def questions(index: int) -> Iterator[Question]:
        patient, swapped = patients[index], patients[donors[index]].first(1).ahead
        for scans in range(1, min(len(patient) - 1, MOST_SCANS) + 1):
            known = patient.first(scans)
            yield Question(known, [known.ahead, *[swapped] * (scans == 1)], members[index].subject)

    def horizon(index: int) -> int:
        return min(pairs[index].now, MAX_HORIZON) if predictor.two_levels else MONTHS

    for start in range(0, len(indices), size):
        asked = {index: list(questions(index)) for index in indices[start : start + size]}
        answers = iter(
            predictor.prospects([q for own in asked.values() for q in own], settings.seed)
        )
        found = {index: [next(answers) for _ in own] for index, own in asked.items()}
        wanted = {
            index: Wanted(own[0][0], horizon(index), members[index].subject)
            for index, own in found.items()
            if index in pairs
        }
        images = predictor.images(list(wanted.values()), settings)
        for index, own in found.items():
            member, yearly = members[index], None
            if index in pairs:
                made = Prediction.of(
                    wanted[index], next(images), predictor.calibration, member.flags
                )
                yearly = Yearly(pairs[index], made, shuffled=own[0][1])
            yield Forecasted(member, patients[index], [each[0] for each in own], yearly)
        on_progress(start + len(asked), len(indices))


def score_year(
    forecasted: Forecasted, yearly: Yearly, baselines: Baselines, max_ratio: float
) -> Scores:
    (pair, prediction, shuffled), member = yearly, forecasted.member
    month, followup, weights = prediction.month, pair.latest, pair.weights
    images: dict[str, Image] = {
        "expected": prediction.images.expected,
        "draw": prediction.images.draws[0],
        **baselines(torch.from_numpy(pair.scans[0]).float()),
        "shuffled_ledd": shuffled.expected(month),
    }
    if (anchor := prediction.prospect.anchor(month)) is not None:
        images["anchor"] = anchor
    more = np.nan_to_num(pair.doses[:month] - shuffled.history.doses[:month])
    return Scores(
        member.subject,
        visit=forecasted.patient.months.tolist().index(pair.months[1]),
        images={name: image_metrics(x, followup, weights, max_ratio) for name, x in images.items()},
        ratios={name: pair.regions.ratios(image) for name, image in images.items()},
        true_ratios=pair.regions.ratios(followup),
        intervals=np.array([(ratio.low, ratio.high) for ratio in prediction.ratios.values()]).T,
        textures=np.stack([texture(slab, weights) for slab in (images["draw"], followup)]),
        more_dose=float(more.sum() / max(month, 1)),
        flags=member.flags,
    )
