"""The accuracy study, on cohorts that `bench.real_download` and `prepare` have made.

`python -m bench.accuracy forecasts COHORT NEW_COHORT OUT` trains `tiny` with three seeds, each on a
split of its own, and scores every patient of the second cohort. `floor` measures a cohort's noise
floor with repeat scans. `associations` fits level 1 alone to each of some cohorts, and `rates` to
many whose ratios are simulated without images.
"""

import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import typer

import tcd_fast
from bench.real_download import draw_subject
from tcd_fast.choices import DoseTiming
from tcd_fast.cohort.readings import Readings
from tcd_fast.cohort.stored import Cohort, assign_splits
from tcd_fast.evaluation.metrics import mean_squared_error
from tcd_fast.evaluation.summary import Metrics
from tcd_fast.imaging.levels import Leveller
from tcd_fast.imaging.visit import load_visit
from tcd_fast.model.run import Run
from tcd_fast.runtime.threads import map_ahead
from tcd_fast.simulator.patient import Study
from tcd_fast.training.progression import fit_progression
from tests.support.models import simulated_readings

app = typer.Typer()


def resplit(cohort, seed):
    members = cohort.manifest.members
    splits = assign_splits([member.subject for member in members], seed)
    members = [member.model_copy(update={"split": splits[member.subject]}) for member in members]
    return Cohort.build(members, cohort.patients, seed, True)


def figures(metrics):
    found = {f"{name} MSE / copy": m.over_copy["mse"].value for name, m in metrics.methods.items()}
    found |= {f"draw's {name}": ratio.value for name, ratio in metrics.draw_over_truth.items()}
    found["draws with their own noise"] = metrics.draws_with_own_noise.value
    for row in metrics.horizons:
        own = {"patients": row.patients, "coverage": row.coverage.value}
        own["draws' coverage"] = row.draw_coverage.value
        own |= {f"MSE / {name}": ratio.value for name, ratio in row.mse_over.items()}
        for metric in ("sbr_error", "change_error", "crps"):
            own |= {f"{metric} {name}": value for name, value in getattr(row, metric).items()}
        found |= {f"month {row.months} from {row.scans}: {name}": v for name, v in own.items()}
    return found


@app.command()
def forecasts(cohort: Path, new: Path, out: Path, seed: list[int] = (0, 1, 2)):
    """A seed that is already in OUT is not run again."""
    columns = defaultdict(list)
    for each in seed:
        folder = out / f"seed-{each}"
        if not folder.exists():
            (folder / "cohort").mkdir(parents=True)
            resplit(Cohort.load(cohort), each).save(folder / "cohort")
            started = time.monotonic()
            tcd_fast.train(folder / "cohort", folder / "run", preset="tiny", seed=each)
            print(f"Seed {each} trained in {time.monotonic() - started:.0f} s", flush=True)
            tcd_fast.evaluate(folder / "run", new, folder / "new", all_unseen=True)
        metrics = Metrics.model_validate_json((folder / "new/metrics.json").read_bytes())
        print(metrics.verdict, *metrics.dose_associations, sep="\n", flush=True)
        for name, value in figures(metrics).items():
            columns[name].append(value)
    for name, values in columns.items():
        print(f"{name:44}", *(f"{value:8.3f}" for value in (*values, np.mean(values))))


@app.command()
def floor(run: Path, cohort: Path, heads: list[Path], patients: int = 212):
    """The MSE, over copying's, of a forecast that knew the true anatomy and binding at month 12.

    A second scan of that visit differs from the first by twice the variance of either. Brought to
    the run's forecast levels, it also shows what knowing the anatomy alone would give.
    """
    data, trained = Cohort.load(cohort), Run.load(run)

    def errors(index):
        subject, patient = int(data.manifest.members[index].subject), data.patients[index]
        scan, (first, followup) = draw_subject(subject, heads)[2], patient.first(2).cores
        screening = load_visit(scan(0, np.random.default_rng([subject, 1, 0]))[0])
        again = load_visit(scan(1, np.random.default_rng([subject, 2]))[0], screening.baseline).core
        known, level = Readings.of(patient), Leveller(patient.cores.mean(0), patient.regions)
        ahead = trained.model.progression.outlook(known.first(1), known.months[1:2]).expected[0]
        slabs = first, again, level(again, ahead), level(again, known.levels[1])
        return [mean_squared_error(slab, followup, patient.weights, 5) for slab in slabs]

    copy, repeat, at_forecast, at_observed = np.sum(list(map_ahead(errors, range(patients))), 0)
    print(f"Noise floor over copying: {repeat / 2 / copy:.3f}")
    print(f"True anatomy at the forecast levels: {(at_forecast - at_observed / 2) / copy:.3f}")


@app.command()
def associations(cohorts: list[Path]):
    for folder in cohorts:
        cohort = Cohort.load(folder)
        readings = list(map_ahead(Readings.of, cohort.patients))
        for seed in range(3):
            training = [readings[index] for index in resplit(cohort, seed).indices("train")]
            print(f"{folder.name}, split {seed}:", *fit_progression(training).associations)


@app.command()
def rates(repeats: int = 40):
    for severity in (False, True):
        for effect, timing in [(0, DoseTiming.cumulative), *((1, timing) for timing in DoseTiming)]:
            study = Study(dose_effect=effect, dose_timing=timing, doses_follow_severity=severity)
            slopes = [
                [each.found * each.slope for each in fit_progression(patients).associations]
                for patients in (list(simulated_readings(study, 148, n)) for n in range(repeats))
            ]
            print(f"Planted: {timing if effect else 'none'}; doses follow severity: {severity}")
            for name, own in zip(DoseTiming, np.transpose(slopes), strict=True):
                found = own[own != 0]
                extent = f", {found.min():+.1%} to {found.max():+.1%}" if len(found) else ""
                print(f"  {name}: found in {len(found)} of {repeats}{extent}", flush=True)


if __name__ == "__main__":
    app()
