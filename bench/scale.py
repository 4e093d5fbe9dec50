"""Time and peak memory at a cohort's size and at ten times it: `python -m bench.scale COHORT OUT`.

COHORT was prepared from a download, whose scans are listed again under new ids. Training is one
epoch of each of `tiny`'s networks.
"""

import sys
from pathlib import Path

from bench.commands import run
from tcd_fast.cohort.decisions import FOLLOWUP, SCREENING
from tcd_fast.formats.tables import read_table, write_table


def main(cohort, out):
    listed = read_table(cohort / "scans.csv", ["subject", "date", "scan", "use"])
    used = [row for row in listed if row.text("use") in (SCREENING, FOLLOWUP)]
    for copies in (1, 10):
        (folder := out / str(copies)).mkdir(parents=True)
        rows = [
            (f"{row.text('subject')}-{copy}", row.text("date"), row.text("scan"), 200 + 30 * copy)
            for copy in range(copies)
            for row in used
        ]
        write_table(folder / "scans.csv", ["subject", "date", "scan", "ledd"], rows)
        (epoch := folder / "epoch.toml").write_text("[training]\nepochs = 1\n[anatomy]\nepochs = 1")
        steps = {
            "cohort": ["prepare", folder / "scans.csv"],
            "run": ["train", folder / "cohort", "--preset", "tiny", "--config", epoch],
        }
        for name, arguments in steps.items():
            seconds, peak = run(*arguments, "--out", folder / name)
            print(
                f"{arguments[0]:8}{len(rows):5} scans{seconds:7.1f} s{peak / 1e9:6.2f} GB",
                flush=True,
            )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
