"""Kills 20 runs at random moments and resumes each: `python bench/kills.py COHORT OUT`.

Every file of a resumed run must equal the unbroken run's, byte for byte.
"""

import contextlib
import random
import subprocess
import sys
import time
from pathlib import Path

KILLS = 20


def files(run):
    return {path.relative_to(run): path.read_bytes() for path in run.rglob("*") if path.is_file()}


def main(cohort, out):
    def start(run):
        """Returns once the run has begun to write: before that there is nothing to lose."""
        command = [sys.executable, "-m", "tcd_fast", "train", cohort, "--out", run, "--resume"]
        options = ["--preset=tiny", "--max-steps=200", "--batch-size=1"]
        process = subprocess.Popen([*command, *options], stdout=subprocess.PIPE, text=True)
        while not run.exists() and process.poll() is None:
            time.sleep(0.01)
        return process

    unbroken, began = start(out / "unbroken"), time.monotonic()
    assert unbroken.wait() == 0
    length, rng, kills = time.monotonic() - began, random.Random(0), 0
    for attempt in range(10 * KILLS):
        process, moment = start(run := out / str(attempt)), rng.uniform(0, length)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(moment)
        process.kill()
        if process.wait() == 0 or (run / "calibration.json").exists():
            continue
        first = start(run).communicate()[0].splitlines()[1]
        assert files(run) == files(out / "unbroken"), run
        print(
            f"{(kills := kills + 1):2}: killed at {moment:4.1f} s, identical. {first}", flush=True
        )
        if kills == KILLS:
            return
    sys.exit("The runs end too soon to be killed")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
