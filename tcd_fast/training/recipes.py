"""The order in which each kind of model is fitted and trained."""

from collections.abc import Sequence

import torch

from tcd_fast.cohort.history import History
from tcd_fast.cohort.pairs import Pairs
from tcd_fast.cohort.readings import Readings
from tcd_fast.formats import grid
from tcd_fast.model.config import Config
from tcd_fast.model.one_year import OneYearModel
from tcd_fast.model.run import WEIGHTS_FILE, new_model
from tcd_fast.model.two_level import TwoLevelModel
from tcd_fast.runtime.graphs import capturer_for
from tcd_fast.runtime.seeds import initialising
from tcd_fast.runtime.threads import map_ahead
from tcd_fast.store.tensors import save_tensors
from tcd_fast.training.anatomy import AnatomyStage
from tcd_fast.training.autoencoder import TreatmentStage
from tcd_fast.training.diffusion import DiffusionStage
from tcd_fast.training.examples import AnchorMisses, Examples
from tcd_fast.training.loop import Loop
from tcd_fast.training.progression import fit_progression
from tcd_fast.training.residuals import Residuals
from tcd_fast.training.slices import Slices
from tcd_fast.training.stage import Batches

LAST_STAGE = "average"  # A checkpoint that holds this module is from the diffusion stage.


def train(
    training: Sequence[History],
    validation: Sequence[History],
    config: Config,
    device: torch.device,
    loop: Loop,
) -> None:
    """Write the weights to the loop's folder, going on from any checkpoint there."""
    with initialising(config.training.seed, "model"):
        model = new_model(config).place(device).eval()
    data: tuple[Batches, Batches]
    if isinstance(model, OneYearModel):
        data = _one_year(model, training, validation, loop)
    else:
        assert isinstance(model, TwoLevelModel)
        data = _two_levels(model, training, validation, loop)
    steps = config.training.steps(len(training) * grid.SLICES)
    stage = DiffusionStage(
        model, data[0], steps, capturer_for(model.levels.device), loop.ranks, data[1]
    )
    loop.run(stage, last=True)
    kept = stage.finish()
    if loop.ranks.main:
        save_tensors(loop.out / WEIGHTS_FILE, kept.state_dict())


def _one_year(
    model: OneYearModel, training: Sequence[History], validation: Sequence[History], loop: Loop
) -> tuple[Slices, Slices]:
    """The mean image, then the treatment encoder."""
    data, held_out = Slices(model, training), Slices(model, validation)
    data.means = model.fit_mean(data.given, data.followup, data.weights)
    held_out.means = model.mean(held_out.given)
    if not loop.checkpoint.holds(LAST_STAGE):
        loop.run(encoding := TreatmentStage(model.treatment, data.given.doses.cpu(), model.config))
        encoding.finish()
        loop.ranks.copy_main(model.treatment)
    return data, held_out


def _two_levels(
    model: TwoLevelModel, training: Sequence[History], validation: Sequence[History], loop: Loop
) -> tuple[Residuals, Residuals]:
    """Progression, the anchor, the anatomy's U-Net, then the cameras' noise."""
    ours, theirs = (list(map_ahead(Readings.of, split)) for split in (training, validation))
    if loop.checkpoint.holds(LAST_STAGE):
        loop.checkpoint.load(LAST_STAGE, model)
    else:
        model.progression = fit_progression(ours)
        fit_anchor(model, training)
        config = model.config
        stage = AnatomyStage(
            model,
            Examples(model, training, ours),
            AnchorMisses(model, validation, theirs),
            config.training.steps(len(training) * grid.SLICES, config.anatomy.epochs),
            capturer_for(model.levels.device),
            loop.ranks,
        )
        loop.run(stage)
        model.anatomy = stage.finish()
        del stage
    data = Residuals(model, training, ours)
    model.coding.fit(data.scan_figures, data.figures)
    data.update_codes()
    return data, Residuals(model, validation, theirs)


def fit_anchor(model: TwoLevelModel, training: Sequence[History]) -> None:
    pairs = Pairs.of(training)
    arrays = pairs.given.screening, pairs.followup, pairs.weights
    model.anatomy.linear.fit(*(torch.from_numpy(a).to(model.levels.device) for a in arrays))
