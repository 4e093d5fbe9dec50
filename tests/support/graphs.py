"""Stand-ins for CUDA Graph capture that fail, without a GPU, where a real one would."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

SYNCING = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


def tensors(*trees):
    return [leaf for leaf in tree_leaves(trees) if isinstance(leaf, torch.Tensor)]


def refuse_sync(op, args):
    if op is torch.ops.aten.index.Tensor:  # Its shape depends on the data for masks alone.
        syncs = any(index.dtype == torch.bool for index in tensors(args[1]))
    else:
        syncs = SYNCING & set(op.tags)
    assert not syncs, f"{op} waits for the device"
    assert torch.Tag.nondeterministic_seeded not in op.tags or "attention" in str(op), (
        f"{op} draws random numbers"
    )


class NoHostTensors(TorchDispatchMode):
    """Run work on the meta device under this: a CPU tensor would be frozen into a graph."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        refuse_sync(op, args)
        result = op(*args, **kwargs or {})
        assert all(t.is_meta for t in tensors(args, kwargs, result)), f"{op} uses a CPU tensor"
        return result


class Tape(TorchDispatchMode):
    """Like a graph, replays the same ops on the same memory with the same Python numbers."""

    def __init__(self):
        super().__init__()
        self.calls, self.overwritten = [], []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        refuse_sync(op, args)
        named = dict(zip((a.name for a in op._schema.arguments), args, strict=False)) | kwargs
        for argument in op._schema.arguments:
            if argument.alias_info and argument.alias_info.is_write:
                self.overwritten += [(t, t.clone()) for t in tensors(named.get(argument.name))]
        result = op(*args, **kwargs)
        self.calls.append((op, args, kwargs, result))
        return result

    @torch.no_grad()
    def undo(self):
        """Recording a graph runs nothing."""
        for tensor, before in reversed(self.overwritten):
            tensor.data.copy_(before)

    @torch.no_grad()
    def replay(self):
        for op, args, kwargs, recorded in self.calls:
            for old, new in zip(tensors(recorded), tensors(op(*args, **kwargs)), strict=True):
                if old.data_ptr() != new.data_ptr():
                    old.data.copy_(new)


class TapeCapturer:
    def __init__(self):
        self.captures = 0

    def capture(self, work):
        self.captures += 1
        work()
        with Tape() as tape:
            work()
        tape.undo()
        return tape.replay
