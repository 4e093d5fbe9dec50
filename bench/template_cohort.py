"""Makes patients that share no code with the simulator, by deforming a real PET template.

    python bench/template_cohort.py TEMPLATE.nii.gz OUT

Anatomy, noise, decline, slice level and file format all differ from `tcd-fast simulate`.
"""

import sys
from pathlib import Path

import nibabel as nib
import numpy as np
from scipy import ndimage

from tcd_fast.data.tables import write_table
from tcd_fast.parallel import map_ahead

PATIENTS = 212


def main(template_path, out):
    out.mkdir(parents=True)
    template = nib.load(template_path)
    uptake = template.get_fdata(dtype=np.float32) / 330
    excess = np.maximum(uptake - 1.2, 0)
    x, y, _ = voxels = np.indices(uptake.shape, np.float32)

    def patient(number):
        rng = np.random.default_rng(number)
        warp = [
            ndimage.zoom(rng.normal(0, 1.2, (6, 6, 6)), np.divide(x.shape, 6), order=1)
            for _ in "xyz"
        ]
        binding = rng.uniform(0.4, 1.1) * np.where(x < 45, *rng.uniform(0.7, 1, 2))
        binding *= np.clip(1 + rng.uniform(0, 0.04) * (y - 70), 0.2, 1)
        dose, noise = int(rng.integers(0, 900)), rng.uniform(0.06, 0.12)
        for visit, kept in enumerate([1, rng.normal(0.85 - dose / 6000, 0.04)]):
            moved = voxels + warp + rng.normal(0, 1, (3, 1, 1, 1))
            image = ndimage.map_coordinates(uptake + (kept * binding - 1) * excess, moved, order=1)
            grain = ndimage.gaussian_filter(rng.normal(size=x.shape), 0.8)
            image += noise * grain / grain.std() * np.sqrt(image.clip(0.02))
            counts = (image * rng.uniform(200, 2000)).astype(np.int16)
            nib.save(nib.Nifti1Image(counts, template.affine), out / f"{number}_{visit}.nii")
        return number, f"{number}_0.nii", f"{number}_1.nii", dose

    rows = map_ahead(patient, range(PATIENTS))
    write_table(out / "pairs.csv", ["subject", "screening", "followup", "ledd"], rows)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
