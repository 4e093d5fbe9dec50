"""Steps a stage of training, with its validations, its log and its checkpoints."""

import math
import time
from collections.abc import Callable
from pathlib import Path

import torch

from tcd_fast.errors import InputError, Stopped
from tcd_fast.formats.tables import write_table
from tcd_fast.runtime.ranks import ALONE, Ranks
from tcd_fast.training.checkpoint import Checkpoint, Progress
from tcd_fast.training.stage import Stage, Validation
from tcd_fast.training.status import Clock, Status

LOG_COLUMNS = ("step", "loss", "validation_loss", "validation_mse_over_copy")
CHECKPOINTS = 10  # Each stage saves this many, and validates at each.
MIN_CHECKPOINT_STEPS = 20  # The fewest steps between two. The loss is checked this often too.
CHECKPOINT_SECONDS = 600  # The longest time between two.


class Loop:
    """Steps a stage to its end, with checkpoints that are always of finite weights."""

    def __init__(
        self,
        out: Path,
        ranks: Ranks = ALONE,
        on_status: Callable[[Status], None] = lambda status: None,
        should_stop: Callable[[], bool] = lambda: False,
    ) -> None:
        self.out, self.ranks = out, ranks
        self.on_status, self.should_stop = on_status, should_stop
        self.checkpoint = Checkpoint(out)

    def run(self, stage: Stage, last: bool = False) -> None:
        """The `last` stage ends in the run's weights, so it needs no checkpoint at its end."""
        progress, total = self.checkpoint.restore(stage), stage.total
        interval = max(math.ceil(total / CHECKPOINTS), MIN_CHECKPOINT_STEPS)
        clock, saved = Clock(stage.name, total), time.monotonic()
        for done in range(progress.done + 1, total + 1):
            progress.losses.append(loss := stage.step(done - 1))
            progress.done, status = done, clock.tick(done, loss)
            if done % MIN_CHECKPOINT_STEPS == 0:
                self._require_finite(done, [loss])
            scheduled = done % interval == 0 or done == total
            due = scheduled or time.monotonic() > saved + CHECKPOINT_SECONDS
            stopping = self.ranks.any(self.should_stop())
            if self.ranks.main and (due or stopping):
                weights = stage.optimiser.param_groups[0]["params"]
                self._require_finite(done, [*progress.losses, *weights])
                if due and (validation := stage.validate(min(interval, total), scheduled)):
                    status = self._log(stage, validation, progress, clock)
                self.on_status(status)
                if stopping or done < total or not last:
                    self.checkpoint.save(stage, progress)
                saved = time.monotonic()
            elif self.ranks.main:
                self.on_status(status)
            if stopping:
                self.ranks.wait()
                raise Stopped(
                    f"Stopped after step {done} of the {stage.name}; --resume goes on, and other"
                    " settings need another --out"
                )

    def _log(
        self, stage: Stage, validation: Validation, progress: Progress, clock: Clock
    ) -> Status:
        self._require_finite(progress.done, [torch.tensor(validation.loss)])
        loss = float(torch.stack(progress.losses).mean())
        progress.losses.clear()
        progress.log.append((progress.done, loss, validation.loss, validation.relative_mse))
        rows = [[f"{figure:.7g}" for figure in row] for row in progress.log]
        write_table(self.out / stage.log_file, LOG_COLUMNS, rows)
        return clock.line(progress.done, loss, validation)

    def _require_finite(self, done: int, tensors: list[torch.Tensor]) -> None:
        if not torch.stack([tensor.isfinite().all() for tensor in tensors]).all():
            raise InputError(
                f"{self.out}: the loss is not finite by step {done}. The last checkpoint is kept;"
                " start a new run with a lower learning_rate"
            )
