import pytest
import torch

from tcd_fast.runtime.precision import relative_error
from tcd_kernels import ddim_update
from tcd_kernels.ddim import ddim_update_reference

ANGLES = torch.tensor([torch.pi / 2, 1.1, 0.4, 0], dtype=torch.float64)
LEVELS = torch.stack([ANGLES.cos(), ANGLES.sin()], 1)
TABLE = torch.cat([LEVELS[:-1], LEVELS[1:], torch.tensor([[0], [0.3], [0.1]])], 1).float()


@pytest.mark.parametrize("op", [ddim_update, ddim_update_reference])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("shape", [(1,), (3, 1, 37, 41), (2, 1, 32, 32)])
def test_a_step_is_a_rotation_towards_the_velocity_plus_the_correction(
    fused, guarded, op, dtype, shape
):
    x, v = torch.randn(2, *shape, generator=torch.Generator().manual_seed(0)).to(fused)
    x, v, previous = guarded(x), guarded(v.to(dtype)), guarded(0 * x)
    for step, turn in enumerate(ANGLES.diff()):
        wanted = turn.cos() * x.double() + turn.sin() * v.double()
        clean = ANGLES[step].cos() * x.double() - ANGLES[step].sin() * v.double()
        wanted += TABLE[step, 4] * (clean - previous)
        op(x, v, previous, guarded(TABLE.to(fused)), torch.tensor([step], device=fused))
        assert relative_error(x, wanted) < 1e-6
        assert relative_error(previous, clean) < 1e-6


def test_registration(fused):
    from tcd_kernels.triton.ddim import update

    tensors = [t.to(fused) for t in (*map(torch.ones, [5] * 3), TABLE, torch.tensor([1]))]
    assert set(torch.library.opcheck(update, tensors).values()) == {"SUCCESS"}


def test_sixteen_bit_state_is_refused():
    with pytest.raises(ValueError, match="float32"):
        ddim_update(
            torch.ones(4).bfloat16(), torch.ones(4), torch.ones(4), TABLE, torch.tensor([0])
        )
