import pytest
import torch
from diffusers import DPMSolverMultistepScheduler

from tcd_fast.forecast.solvers import SOLVERS, ddim, dpmpp, keeping_variance
from tcd_fast.model.schedule import noise_levels
from tcd_fast.runtime.precision import relative_error
from tcd_kernels import ddim_update

SPREADS = torch.tensor([0.1, 0.3, 1, 3], dtype=torch.float64)


def velocity(x, timestep):
    """Exact for Gaussian data, whose solution from x = 1 is its standard deviation."""
    alpha, sigma = noise_levels()[timestep]
    return x * alpha * sigma * (1 - SPREADS**2) / (alpha**2 * SPREADS**2 + sigma**2)


def solve(plan):
    x, previous = torch.ones_like(SPREADS), torch.zeros_like(SPREADS)
    for step, timestep in enumerate(plan.timesteps):
        ddim_update(x, velocity(x, timestep), previous, plan.table, torch.tensor([step]))
    return x


@pytest.mark.parametrize("solver", SOLVERS.values())
def test_every_step_count_starts_at_zero_snr_and_descends(solver):
    for steps in range(1, 1001):
        timesteps, table = solver(steps)
        assert (len(timesteps), timesteps[0]) == (steps, 999)
        assert (timesteps.diff() < 0).all() and timesteps[-1] >= 0
        assert table.isfinite().all()


@pytest.mark.filterwarnings("ignore::DeprecationWarning:diffusers")
@pytest.mark.parametrize("steps", [20, 50])
def test_dpmpp_equals_diffusers(steps):
    peer = DPMSolverMultistepScheduler(
        beta_schedule="squaredcos_cap_v2",
        prediction_type="v_prediction",
        rescale_betas_zero_snr=True,
    )
    peer.set_timesteps(timesteps=dpmpp(steps).timesteps.tolist())
    x = torch.ones_like(SPREADS)
    for step, timestep in enumerate(peer.timesteps):
        if step == 1:  # It starts at an SNR of 2**-24, not 0, and would extrapolate from there.
            peer.lower_order_nums = 0
        x = peer.step(velocity(x, timestep), timestep, x).prev_sample
    assert relative_error(solve(dpmpp(steps)), x) < 2e-5


def test_fifty_steps_of_dpmpp_are_closer_to_the_exact_solution_than_250_of_ddim():
    assert (
        relative_error(solve(dpmpp(50)), SPREADS) < relative_error(solve(ddim(250)), SPREADS) < 0.02
    )


@pytest.mark.parametrize("solver", SOLVERS.values())
def test_keeping_variance_is_exact_for_unit_noise_and_converges_for_any_other(solver):
    for steps in (2, 3, 4, 9, 250):
        assert solve(keeping_variance(solver(steps)))[2] == pytest.approx(1)
    assert solve(solver(4))[2] < 0.85
    assert relative_error(solve(keeping_variance(solver(250))), SPREADS) < 0.01
