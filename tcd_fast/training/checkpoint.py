"""Everything needed to continue either stage of training, in one safetensors file."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import torch
from torch import Tensor, nn

from tcd_fast.model.tensors import load_tensors, save_tensors
from tcd_fast.storage import reading_stored

CHECKPOINT_FILE = "checkpoint.safetensors"


class Stage(Protocol):
    name: str
    total: int
    modules: dict[str, nn.Module]
    generators: dict[str, torch.Generator]

    @property
    def optimiser(self) -> torch.optim.Optimizer: ...
    def step(self, step: int) -> Tensor: ...


@dataclass
class Progress:
    done: int = 0
    losses: list[Tensor] = field(default_factory=list)  # Since the log's last row.
    log: list[tuple[float, ...]] = field(default_factory=list)


class Checkpoint:
    def __init__(self, folder: Path) -> None:
        self.path = folder / CHECKPOINT_FILE
        self._groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in load_tensors(self.path).items() if self.path.exists() else ():
            group, name = key.split("/")
            self._groups[group][name] = tensor

    def holds(self, module: str) -> bool:
        """Whether the file, when it was read, was from the stage that has this module."""
        return module in self._groups

    def save(self, stage: Stage, progress: Progress) -> None:
        groups = {name: module.state_dict() for name, module in stage.modules.items()}
        groups["generator"] = {name: each.get_state() for name, each in stage.generators.items()}
        groups["progress"] = {
            "done": torch.tensor(progress.done),
            "losses": torch.tensor([float(loss) for loss in progress.losses]),
            "log": torch.tensor(progress.log, dtype=torch.float64),
        }
        groups |= stage.optimiser.state_dict()["state"]
        flat = {
            f"{group}/{name}": t for group, state in groups.items() for name, t in state.items()
        }
        save_tensors(self.path, flat)

    def restore(self, stage: Stage) -> Progress:
        """Leaves `stage` at its start unless the file is from it."""
        if not all(map(self.holds, stage.modules)):
            return Progress()
        groups, self._groups = self._groups, {}
        weights = stage.optimiser.param_groups[0]["params"]
        with reading_stored(self.path):
            for name, module in stage.modules.items():
                module.load_state_dict(groups[name])
            for name, generator in stage.generators.items():
                generator.set_state(groups["generator"][name])
            for index, weight in enumerate(weights):
                # Fused AdamW pairs values by place in memory: moments need their weight's layout.
                state = groups[str(index)]
                stage.optimiser.state[weight] = {
                    "step": state["step"].to(weight.device, copy=True),
                    "exp_avg": torch.empty_like(weight).copy_(state["exp_avg"]),
                    "exp_avg_sq": torch.empty_like(weight).copy_(state["exp_avg_sq"]),
                }
            done, losses, log = (groups["progress"][name] for name in ("done", "losses", "log"))
        return Progress(
            int(done), list(losses.to(weights[0].device)), list(map(tuple, log.tolist()))
        )
