"""Stores a cohort and two runs in today's formats: `python tests/stored/make.py NAME.tar.xz`.

Run it for each new format version, and never replace a released one. The patients are simulated,
and their images are rounded so that they compress.
"""

import contextlib
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter

import tcd_fast
from tcd_fast.cohort.stored import Cohort
from tcd_fast.simulator.download import simulate
from tcd_fast.simulator.patient import Study

SETTINGS = {
    "preset": "tiny",
    "max_steps": 12,
    "batch_size": 2,
    "config": {
        "unet": {"widths": (4, 4)},
        "anatomy": {"widths": (4, 4), "groups": 2},
    },
}


def main(archive, scratch):
    simulate(scratch / "download", 4, study=Study(visits=(12, 24)))
    tcd_fast.prepare(scratch / "download", scratch / "exact")
    exact, kept = Cohort.load(scratch / "exact"), scratch / "kept"
    for images in (patient.scans for patient in exact.patients):
        images[:] = np.round(4 * gaussian_filter(images.astype("f"), (0, 1, 2, 2))) / 4
    (kept / "cohort").mkdir(parents=True)
    Cohort.build(exact.manifest.members, exact.patients, 0, True).save(kept / "cohort")

    tcd_fast.train(kept / "cohort", kept / "run", **SETTINGS)
    stop = iter([False] * 17 + [True]).__next__  # Halfway through the second stage.
    with contextlib.suppress(tcd_fast.Stopped):
        tcd_fast.train(kept / "cohort", kept / "unfinished", should_stop=stop, **SETTINGS)
    tcd_fast.evaluate(kept / "run", kept / "cohort", scratch / "evaluation")
    shutil.copy(scratch / "evaluation/metrics.json", kept)
    shutil.rmtree(kept / "run/previews")
    with tarfile.open(archive, "x:xz", preset=9) as file:
        file.add(kept, ".")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1], Path(folder))
