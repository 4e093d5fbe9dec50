"""`python -m tests.support.interrupted SIGNAL STEP ARGUMENTS...` is `tcd-fast ARGUMENTS...`, whose
last rank signals itself during that step, counted through both stages of training."""

import itertools
import os
import signal
import sys

from torch.optim import AdamW
from torch.optim.optimizer import register_optimizer_step_post_hook

from tcd_fast import cli

if __name__ == "__main__":
    name, when, *arguments = sys.argv[1:]
    last = int(os.environ.get("RANK", 0)) + 1 == int(os.environ.get("WORLD_SIZE", 1))
    steps = itertools.count(1)

    def interrupt(optimiser, *_):
        if isinstance(optimiser, AdamW) and next(steps) == int(when) and last:
            signal.raise_signal(signal.Signals[name])

    register_optimizer_step_post_hook(interrupt)
    cli.main(arguments)
