"""Everything needed to continue either stage of training, in one safetensors file."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor, nn

from tcd_fast.model.run import renamed_weights
from tcd_fast.store.manifest import reading_stored
from tcd_fast.store.tensors import load_tensors, save_tensors
from tcd_fast.training.stage import Stage

CHECKPOINT_FILE = "checkpoint.safetensors"


@dataclass
class Progress:
    done: int = 0
    losses: list[Tensor] = field(default_factory=list)  # Since the log's last row.
    log: list[tuple[float, ...]] = field(default_factory=list)


class Checkpoint:
    def __init__(self, folder: Path) -> None:
        self.path = folder / CHECKPOINT_FILE
        self._groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        stored = load_tensors(self.path) if self.path.exists() else {}
        for key, tensor in renamed_weights(stored).items():
            group, name = key.split("/")
            self._groups[group][name] = tensor

    def holds(self, module: str) -> bool:
        """Whether the file, when it was read, was from the stage that has this module."""
        return module in self._groups

    def load(self, name: str, module: nn.Module) -> None:
        with reading_stored(self.path):
            module.load_state_dict(self._groups[name])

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
            stage.optimiser.load_state_dict(
                {
                    "state": {i: _as_weights_lie(groups[str(i)]) for i in range(len(weights))},
                    "param_groups": stage.optimiser.state_dict()["param_groups"],
                }
            )
            done, losses, log = (groups["progress"][name] for name in ("done", "losses", "log"))
        return Progress(
            int(done), list(losses.to(weights[0].device)), list(map(tuple, log.tolist()))
        )


def _as_weights_lie(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Fused AdamW pairs values by their place in memory, and kernels are held channels-last."""
    layouts = {4: torch.channels_last}
    return {
        name: tensor.clone(memory_format=layouts.get(tensor.ndim, torch.preserve_format))
        for name, tensor in state.items()
    }
