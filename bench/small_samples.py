"""Whether intervals and verdicts hold their rates on few patients.

`python -m bench.small_samples scores EVALUATION` draws small samples from the patients of a large
evaluation. `python -m bench.small_samples runs COHORT OUT` trains `tiny` on a few patients of a
large cohort, and scores it on 60 others.
"""

from collections import defaultdict
from pathlib import Path

import numpy as np
import typer
from scipy.stats import norm

import tcd_fast
from tcd_fast.cohort.stored import Cohort, assign_splits
from tcd_fast.evaluation import intervals
from tcd_fast.formats.tables import read_table

app = typer.Typer()


@app.command()
def scores(evaluation: Path, trials: int = 4000):
    table, rng = defaultdict(list), np.random.default_rng(0)
    for row in read_table(evaluation / "patients.csv", ["method"]):
        for metric in ("mse", "sbr_error"):
            table[metric, row.text("method")].append(row.number(metric, grouped=False))
    for patients in (8, 12, 32):
        rates = defaultdict(list)
        for _ in range(trials):
            for metric in ("mse", "sbr_error"):
                both = np.array([table[metric, method] for method in ("expected", "copy")])
                ours, copy = sample = rng.choice(both, patients, axis=1)
                truth = both[0].mean(), both[0].sum() / both[1].sum()
                found = intervals.mean(ours), intervals.ratio(ours, copy)
                for name, true, estimate in zip(("mean", "ratio"), truth, found, strict=True):
                    rates[f"{name} of {metric}"].append(estimate.low <= true <= estimate.high)
                tie = intervals.ratio(*rng.permuted(sample, axis=0))  # Two equal methods.
                rates[f"winner on {metric}"].append(not tie.low <= 1 <= tie.high)
            # Four regions whose errors correlate at 0.6, and intervals that cover 90%.
            errors = rng.normal(size=(patients, 5)) * np.sqrt([0.6, 0.4, 0.4, 0.4, 0.4])
            hits = np.abs(errors[:, :1] + errors[:, 1:]) < norm.ppf(0.95)
            for name, share in (
                ("one", intervals.share(hits[:, :1])),
                ("four", intervals.share(hits)),
            ):
                rates[f"coverage of {name}"].append(share.low <= 0.9 <= share.high)
        print(patients, "patients:", ", ".join(f"{k} {np.mean(v):.1%}" for k, v in rates.items()))


@app.command()
def runs(cohort: Path, out: Path, sizes: list[int] = (3, 6, 8, 9, 14, 28), repeats: int = 6):
    whole, rng = Cohort.load(cohort), np.random.default_rng(0)

    def part(indices, folder):
        members = [whole.manifest.members[index] for index in indices]
        splits = assign_splits([member.subject for member in members], 0)
        members = [m.model_copy(update={"split": splits[m.subject]}) for m in members]
        folder.mkdir(parents=True)
        Cohort.build(members, [whole.patients[index] for index in indices], 0, True).save(folder)
        return folder

    for size in sizes:
        rows = []
        for repeat in range(repeats):
            order, folder = rng.permutation(len(whole.patients)).tolist(), out / f"{size}-{repeat}"
            tcd_fast.train(part(order[:size], folder / "few"), folder / "run", preset="tiny")
            new = part(order[-60:], folder / "new")
            found = tcd_fast.evaluate(folder / "run", new, folder / "out", all_unseen=True, steps=1)
            over_copy = found.methods["expected"].over_copy
            figures = over_copy["sbr_error"], over_copy["mse"], found.coverage["regions"]
            rows.append([figure.value for figure in figures])
        names = "ratio error over copying", "MSE over copying", "coverage"
        columns = zip(names, np.transpose(rows), strict=True)
        shown = (f"{name} {v.mean():.2f} ({v.min():.2f} to {v.max():.2f})" for name, v in columns)
        print(size, "patients:", ", ".join(shown), flush=True)


if __name__ == "__main__":
    app()
