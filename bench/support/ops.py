"""Times an op against the same maths in eager and in compiled PyTorch.

On a GPU all three are replayed from a graph, which leaves Python's launch cost out. On a CPU ours
is the C++ kernel where there is one, and the PyTorch reference otherwise.
"""

import pytest
import torch
import torch._inductor.config

from bench.support.harness import DEVICE, GPU, OURS, case
from tcd_fast.evaluation.doctor import TOLERANCE
from tcd_fast.runtime.graphs import capturer_for
from tcd_fast.runtime.precision import relative_error, training_dtype

BATCH, REPEATS = (16, 50) if GPU else (2, 1)
DTYPE = training_dtype(DEVICE)
implementations = pytest.mark.parametrize("implementation", [OURS, "eager", "torch.compile"])
directions = pytest.mark.parametrize("backward", [False, True])
images = pytest.mark.parametrize(
    "shape", [case((16, 1, 128, 128)), case((5, 1, 109, 91), slow=True)]
)


def random(*shape, dtype=DTYPE):
    values = torch.randn(shape, device=DEVICE, dtype=dtype)
    return values.contiguous(memory_format=torch.channels_last) if len(shape) == 4 else values


def choose(implementation, ours, plain):
    torch._inductor.config.freezing = False
    compiled = torch.compile(plain, dynamic=False)
    return {OURS: ours, "eager": plain, "torch.compile": compiled}[implementation]


def time_op(measure, name, implementation, once, error, moved):
    assert error < 3 * TOLERANCE[DTYPE]

    timed = capturer.capture(once) if (capturer := capturer_for(DEVICE)) else once
    measure(name, implementation, timed, 15, repeats=REPEATS, memory=once, error=error, moved=moved)


def compare(measure, name, implementation, ours, plain, inputs, backward, moved):
    """`moved` is the traffic of the passes that ours makes."""
    op = choose(implementation, ours, plain)
    exact = [tensor.double().requires_grad_(backward) for tensor in inputs]
    inputs = [tensor.requires_grad_(backward) for tensor in inputs]
    with torch.no_grad():
        # Laid out as each one's result is, so that none is timed transposing it.
        upstream = torch.randn_like((plain if implementation == "eager" else ours)(*inputs))

    def run(op, inputs):
        output = op(*inputs)
        gradients = torch.autograd.grad(output, inputs, upstream.to(output)) if backward else ()
        return output.detach(), *gradients

    error = max(map(relative_error, run(op, inputs), run(plain, exact)))
    shape = "×".join(map(str, inputs[0].shape))
    name = f"{name} {shape}, {'both passes' if backward else 'forward'}"
    time_op(measure, name, implementation, lambda: run(op, inputs), error, moved)
