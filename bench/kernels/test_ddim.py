import torch

from bench.support.harness import DEVICE
from bench.support.ops import choose, images, implementations, time_op
from tcd_fast.forecast.solvers import dpmpp
from tcd_fast.runtime.precision import relative_error
from tcd_kernels import ddim_update
from tcd_kernels.ddim import ddim_update_reference


@implementations
@images
def test_ddim_update(measure, shape, implementation):
    op = choose(implementation, ddim_update, ddim_update_reference)
    state = [torch.randn(shape, device=DEVICE) for _ in range(3)]
    exact = [tensor.double() for tensor in state]
    table, step = dpmpp(50).table.float().to(DEVICE), torch.tensor([20], device=DEVICE)
    op(*state, table, step)
    ddim_update_reference(*exact, table, step)
    name, error = f"DDIM update {'×'.join(map(str, shape))}", relative_error(state[0], exact[0])
    time_op(
        measure, name, implementation, lambda: op(*state, table, step), error, 5 * state[0].nbytes
    )
