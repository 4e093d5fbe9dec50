import torch

from tcd_fast.model.schedule import diffuse, noise_levels
from tests.support.diffusers_unet import ddim_scheduler


def test_levels_equal_diffusers_and_end_at_zero_snr():
    levels = noise_levels()
    wanted = ddim_scheduler().alphas_cumprod.double()
    torch.testing.assert_close(levels[:, 0] ** 2, wanted, atol=2e-6, rtol=0)
    assert levels[-1].tolist() == [0, 1]


def test_noising_and_velocity_equal_diffusers():
    clean, noise = torch.randn(2, 3, 1, 4, 4, generator=torch.Generator().manual_seed(0))
    timesteps, peer = torch.tensor([20, 500, 999]), ddim_scheduler()
    wanted = peer.add_noise(clean, noise, timesteps), peer.get_velocity(clean, noise, timesteps)
    torch.testing.assert_close(diffuse(clean, noise, noise_levels()[timesteps].float()), wanted)
