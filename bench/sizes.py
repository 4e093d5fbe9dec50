"""Sizes the anatomy network: `python -m bench.sizes COHORT OTHER_COHORT HEAD.nii.gz...`.

Both cohorts are of `bench.real_download`. It trains on the first one's patients who were made from
the first seven heads, and scores the second's: those made from the same heads, and from the others.
"""

import copy
import time
from pathlib import Path
from typing import Annotated

import torch
import typer

from bench.real_download import draw_subject
from tcd_fast.cohort.readings import Readings
from tcd_fast.cohort.stored import Cohort
from tcd_fast.formats import grid
from tcd_fast.model.config import TINY
from tcd_fast.model.two_level import TwoLevelModel
from tcd_fast.runtime.device import choose
from tcd_fast.runtime.seeds import initialising
from tcd_fast.training.anatomy import AnatomyStage
from tcd_fast.training.examples import AnchorMisses, Examples
from tcd_fast.training.progression import fit_progression
from tcd_fast.training.recipes import fit_anchor

SIZES = ["8,16,32:6", "16,32,64:6", "32,64,128:6", "16,32,64:18"]
SCORED = 64


def by_head(folder, heads):
    """Patients made from the first seven heads, and from the others."""
    cohort, groups = Cohort.load(folder), ([], [])
    for member, patient in zip(cohort.manifest.members, cohort.patients, strict=True):
        groups[draw_subject(int(member.subject), heads)[0].head in heads[7:]].append(patient)
    return groups


def main(
    cohort: Path,
    other: Path,
    heads: list[Path],
    size: Annotated[list[str], typer.Option(metavar="WIDTHS:EPOCHS")] = SIZES,
):
    device, (training, _) = choose(), by_head(cohort, heads)
    fitted, readings = TwoLevelModel(TINY).place(device), list(map(Readings.of, training))
    fitted.progression = fit_progression(readings)
    fit_anchor(fitted, training)
    examples = Examples(fitted, training, readings)
    groups = [group[:SCORED] for group in by_head(other, heads)]
    held_out = [AnchorMisses(fitted, group, list(map(Readings.of, group))) for group in groups]
    print(f"{len(training)} training patients. MSE over copying: the same heads, then the others")

    def report(name, stage, seconds):
        scores = []
        for stage.held_out in held_out:
            with torch.no_grad():
                scores.append(stage.score(SCORED * grid.SLICES).relative_mse)
        print(f"{name:16}{scores[0]:7.3f}{scores[1]:7.3f}{seconds:6.0f} s", flush=True)

    for number, name in enumerate(size):
        widths, epochs = name.split(":")
        widths = list(map(int, widths.split(",")))
        config = TINY.updated({"anatomy": {"widths": widths, "groups": 4}})
        with initialising(0):
            model = TwoLevelModel(config).place(device)
        model.anatomy.linear = copy.deepcopy(fitted.anatomy.linear)
        steps = int(epochs) * len(training) * grid.SLICES // config.training.batch_size
        stage, started = AnatomyStage(model, examples, held_out[0], steps), time.monotonic()
        if not number:
            report("anchor", stage, 0)
        for step in range(steps):
            stage.step(step)
        report(name, stage, time.monotonic() - started)


if __name__ == "__main__":
    typer.run(main)
