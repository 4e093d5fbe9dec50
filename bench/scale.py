"""Time and peak memory at the paper's cohort and at ten times it: `python bench/scale.py OUT`.

The patients are simulated, and take 16 GB of disk. Training is one epoch of `tiny`.
"""

import sys
from pathlib import Path

from commands import batch_table, run

from tcd_fast.simulator.download import simulate


def main(out):
    for patients in (212, 2120):
        folder = out / str(patients)
        simulate(download := folder / "download", patients)
        (epoch := folder / "epoch.toml").write_text("[training]\nepochs = 1\n[anatomy]\nepochs = 1")
        steps = {
            "cohort": ["prepare", download],
            "run": ["train", folder / "cohort", "--preset", "tiny", "--config", epoch],
            "forecasts": ["sample", folder / "run", "--batch", batch_table(download, patients)],
        }
        steps["forecasts"] += ["--draws", 0]
        for name, arguments in steps.items():
            seconds, peak = run(*arguments, "--out", folder / name)
            print(f"{arguments[0]:8}{patients:5}{seconds:7.1f} s{peak / 1e9:6.2f} GB", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
