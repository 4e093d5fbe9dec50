"""Under torchrun, `COHORT FILE` saves the loss and gradients of each stage's third step."""

import sys
from pathlib import Path

import torch

from tcd_fast.cohort.stored import Cohort
from tcd_fast.runtime.ranks import joined
from tcd_fast.store.tensors import save_tensors
from tcd_kernels import use_backend
from tests.support.graphs import TapeCapturer
from tests.support.models import STAGES, stage_of

CPU = torch.device("cpu")


def gradients(cohort, ranks):
    """A batch of 5 gives the ranks unequal shares."""
    found, still = {}, {"learning_rate": 1e-12}
    for name in STAGES:
        changes = {"training": {"batch_size": 5} | still, "anatomy": still}
        stage = stage_of(name, cohort.patients[:4], changes, CPU, 10, ranks=ranks)
        for step in range(3):
            stage.step(step)
        found[f"{name} loss"] = stage.backward()
        found[name] = torch.cat([p.grad.flatten() for p in stage.model.unet.parameters()])
    with use_backend("reference"):  # The C++ kernels are not PyTorch ops, so no tape holds them.
        changes = {"training": {"batch_size": 3}}
        stage = stage_of(
            STAGES[2], cohort.patients[:4], changes, CPU, 10, ranks=ranks, capturer=TapeCapturer()
        )
        found["recorded steps"] = torch.stack([stage.step(step) for step in range(4)])
    return found


if __name__ == "__main__":
    with joined(CPU) as ranks:
        found = gradients(Cohort.load(Path(sys.argv[1])), ranks)
        if ranks.main:
            save_tensors(Path(sys.argv[2]), found)
    # Threads that outlive the group may abort the process as it exits.
    assert not [
        task for task in Path("/proc/self/task").glob("*/comm") if "gloo" in task.read_text()
    ]
