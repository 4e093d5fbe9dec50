"""What a run will take in memory and in time, measured on a model that is then thrown away."""

import functools
import math
import time
from collections.abc import Callable, Sequence
from statistics import median
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tcd_fast.cohort.history import History
from tcd_fast.cohort.readings import Readings
from tcd_fast.cohort.stored import SCAN_BYTES
from tcd_fast.doses.course import MONTHS
from tcd_fast.formats import grid
from tcd_fast.model.anchor import AnatomicalForecast
from tcd_fast.model.config import Config
from tcd_fast.model.one_year import OneYearModel
from tcd_fast.model.run import new_model, trust_in
from tcd_fast.model.treatment import TreatmentEncoder
from tcd_fast.model.two_level import TwoLevelModel
from tcd_fast.model.unet import UNet
from tcd_fast.runtime.capacity import require_memory
from tcd_fast.runtime.graphs import tuned_cudnn
from tcd_fast.runtime.seeds import initialising
from tcd_fast.training.anatomy import AnatomyStage
from tcd_fast.training.autoencoder import TreatmentStage
from tcd_fast.training.diffusion import DiffusionStage
from tcd_fast.training.examples import AnchorMisses, Examples
from tcd_fast.training.loop import CHECKPOINTS
from tcd_fast.training.network import VALIDATION_SHARE
from tcd_fast.training.progression import fit_progression
from tcd_fast.training.residuals import Residuals
from tcd_fast.training.slices import Slices

# The model, its average, the gradient and two moments; then a checkpoint's two copies of four.
WEIGHT_COPIES = 13
ACTIVATION_MARGIN = 1.8  # The backward pass needs room beyond what the forward pass kept.
TIMED_SLICES = 16  # On a CPU, a larger batch takes longer in proportion.
TIMED_SECONDS = 0.5
FORWARD_SHARE = 1 / 3  # The forward pass's share of a step.
# Fitting the linear parts, the baselines and the intervals costs this many linear forecasts a scan.
FITTING_PASSES = 4

Trial = AnatomyStage | DiffusionStage


class Plan(NamedTuple):
    steps: int  # Those of the U-Nets.
    patients: int  # Those in training.
    trust: float  # As in the run's manifest.
    seconds: float  # From here to the complete run.


def require_room(
    patients: Sequence[History], config: Config, device: torch.device, ranks: int
) -> None:
    """A GPU is simply tried, since running out of its memory is an error and harms nothing."""
    with torch.device("meta"):
        parts = UNet(config.unet, 1, 1), _first_network(config)
    weights = sum(4 * weight.numel() for part in parts for weight in part.parameters())
    needed: float = WEIGHT_COPIES * weights + SCAN_BYTES * sum(map(len, patients))
    require_memory(needed, "this model and cohort", "use --preset tiny, or smaller widths")
    slices = math.ceil(config.training.batch_size / ranks)
    if device.type != "cpu":
        for trial in _trials(patients, config, device, slices):
            _tuned_backward(trial)
    else:
        kept = max(map(_kept_bytes, _trials(patients, config, device, 1)))
        needed += ACTIVATION_MARGIN * slices * kept
        require_memory(needed, f"a batch of {slices:,} slices", "lower --batch-size")


def make_plan(
    training: Sequence[History],
    validation: Sequence[History],
    config: Config,
    device: torch.device,
    ranks: int,
) -> Plan:
    batch = config.training.batch_size
    timed = min(math.ceil(batch / ranks), TIMED_SLICES if device.type == "cpu" else batch)
    trials, linear = _trials(training, config, device, timed), AnatomicalForecast()
    scan = torch.from_numpy(training[0].scans[:1]).float()
    seconds = (
        FITTING_PASSES * sum(map(len, [*training, *validation])) * _seconds(lambda: linear(scan))
    )
    for trial in trials:
        seen = trial.total * batch
        validated = min(VALIDATION_SHARE * seen, CHECKPOINTS * len(validation) * grid.SLICES)
        a_slice = _seconds(functools.partial(_tuned_backward, trial)) / timed
        seconds += a_slice * (seen / ranks + 3 * FORWARD_SHARE * validated)
    if isinstance(model := trials[-1].model, OneYearModel):
        encoding = TreatmentStage(model.treatment, torch.zeros(len(training), MONTHS), config)
        seconds += encoding.total * _seconds(encoding.backward)
    steps = sum(trial.total for trial in trials)
    return Plan(steps, len(training), trust_in(len(training)), seconds)


def _first_network(config: Config) -> nn.Module:
    return (
        UNet(config.anatomy, 1, 1) if config.has_two_levels else TreatmentEncoder(config.treatment)
    )


def _trials(
    patients: Sequence[History], config: Config, device: torch.device, batch: int
) -> list[Trial]:
    """The stages that train U-Nets, on one patient and at that batch size."""
    steps = functools.partial(config.training.steps, len(patients) * grid.SLICES)
    with initialising("trial"):
        model = new_model(config.updated({"training": {"batch_size": batch}})).place(device).eval()
    if isinstance(model, OneYearModel):
        return [DiffusionStage(model, Slices(model, patients[:1]), steps())]
    assert isinstance(model, TwoLevelModel)
    one = patients[:1], [Readings.of(patients[0])]
    model.progression = fit_progression(one[1], iterations=0)
    data = Examples(model, *one), AnchorMisses(model, *one)
    last = DiffusionStage(model, Residuals(model, *one), steps())
    return [AnatomyStage(model, *data, steps(config.anatomy.epochs)), last]


def _tuned_backward(trial: Trial) -> Tensor:
    with tuned_cudnn():
        return trial.backward()


def _kept_bytes(trial: Trial) -> int:
    """What the forward pass keeps for the backward one, other than weights."""
    sizes = {}

    def note(tensor: Tensor) -> Tensor:
        sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        trial.backward()
    for weight in trial.model.parameters():
        sizes.pop(weight.untyped_storage().data_ptr(), None)
    return sum(sizes.values())


def _seconds(work: Callable[[], Tensor]) -> float:
    """The first call compiles and allocates, so it is left out."""
    times: list[float] = []
    while len(times) < 2 or (sum(times[1:]) < TIMED_SECONDS and len(times) < 20):
        started = time.monotonic()
        work().cpu()  # Copying the result waits for a GPU.
        times.append(time.monotonic() - started)
    return median(times[1:])
