"""The processes that `torchrun` starts. Without it there is one, and all this is free."""

import importlib
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from tcd_fast.errors import InputError
from tcd_fast.runtime.threads import under_torchrun

PATIENCE = timedelta(hours=24)  # How long to wait for a slower rank. A dead one is noticed at once.


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    count: int = 1

    @property
    def main(self) -> bool:
        """Rank 0 alone writes what is shared."""
        return self.rank == 0

    def share(self, batch: Tensor) -> Tensor:
        return batch.tensor_split(self.count)[self.rank]

    def add_up(self, value: Tensor) -> Tensor:
        """In place."""
        if self.count > 1:
            dist.all_reduce(value)
        return value

    def any(self, flag: bool) -> bool:
        return bool(self.add_up(torch.tensor(int(flag))))

    def wait(self) -> None:
        self.any(False)

    def gather[Item](self, items: list[Item]) -> list[Item]:
        if self.count == 1:
            return items
        everyone: list[Any] = [None] * self.count
        dist.all_gather_object(everyone, items)
        return [item for part in everyone for item in part]

    def copy_main(self, module: nn.Module) -> None:
        if self.count > 1:
            for tensor in module.state_dict().values():
                dist.broadcast(tensor, 0)

    @contextmanager
    def led[Item](self, context: AbstractContextManager[Item]) -> Iterator[Item | None]:
        """The main rank enters `context` and gets its value. The others wait until it has."""
        with ExitStack() as stack:
            value = stack.enter_context(context) if self.main else None
            self.wait()
            yield value


ALONE = Ranks()


@contextmanager
def joined(device: torch.device) -> Iterator[Ranks]:
    if not under_torchrun():
        yield ALONE
        return
    if ours := not dist.is_initialized():
        # This module, which optimisers import, keeps any group that exists by then for good. The
        # group's threads would outlive Python, and one that wakes during its exit aborts the rank.
        importlib.import_module("torch.distributed.nn")
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
        dist.init_process_group(backend, timeout=PATIENCE)
    # NCCL's shutdown waits for the other ranks, so a rank that fails leaves without it.
    shut_down = device.type != "cuda"
    try:
        yield Ranks(dist.get_rank(), dist.get_world_size())
        shut_down = True
    except RuntimeError as error:
        if not isinstance(error, dist.DistError) and not re.search("gloo|NCCL", str(error)):
            raise
        cause = str(error).splitlines()[0][:200]
        raise InputError(f"rank {dist.get_rank()} has lost the others ({cause})") from error
    finally:
        if ours and shut_down:
            dist.destroy_process_group()
