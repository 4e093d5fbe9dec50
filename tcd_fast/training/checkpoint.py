"""Everything needed to continue training, in one safetensors file."""

from collections import defaultdict
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from tcd_fast.model.run import save_tensors
from tcd_fast.storage import reading_stored
from tcd_fast.training.diffusion import Trainer

CHECKPOINT_FILE = "checkpoint.safetensors"

LogRow = tuple[float, ...]


def save_checkpoint(path: Path, trainer: Trainer, done: int, log: list[LogRow]) -> None:
    tensors = {
        "progress/done": torch.tensor(done),
        "progress/log": torch.tensor(log, dtype=torch.float64),
    }
    groups = {"model": trainer.model.state_dict(), "average": trainer.average.state_dict()}
    for group, state in (groups | trainer.optimiser.state_dict()["state"]).items():
        tensors |= {f"{group}/{name}": tensor for name, tensor in state.items()}
    save_tensors(path, tensors)


def load_checkpoint(path: Path, trainer: Trainer) -> tuple[int, list[LogRow]]:
    """Restores `trainer`. Returns the number of steps done and the log so far."""
    with reading_stored(path):
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in load_file(path).items():
            group, name = key.split("/")
            groups[group][name] = tensor
        trainer.model.load_state_dict(groups["model"])
        trainer.average.load_state_dict(groups["average"])
        for index, weight in enumerate(trainer.model.unet.parameters()):
            # Fused AdamW pairs values by position in memory: moments need their weight's layout.
            state = groups[str(index)]
            trainer.optimiser.state[weight] = {
                "step": state["step"].to(weight.device, copy=True),
                "exp_avg": torch.empty_like(weight).copy_(state["exp_avg"]),
                "exp_avg_sq": torch.empty_like(weight).copy_(state["exp_avg_sq"]),
            }
        progress = groups["progress"]
        return int(progress["done"]), [tuple(row) for row in progress["log"].tolist()]
