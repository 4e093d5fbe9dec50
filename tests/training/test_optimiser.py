import pytest
import torch
from diffusers.optimization import get_cosine_schedule_with_warmup

from tcd_fast.training.optimiser import ema_weight, learning_rate


def test_warm_up_then_cosine():
    peer = get_cosine_schedule_with_warmup(torch.optim.SGD([torch.zeros(1)]), 20, 200).lr_lambdas[0]
    rates = [learning_rate(step, 200, 1, 0.1) for step in range(200)]
    assert rates[:20] == pytest.approx([peer(step + 1) for step in range(20)])
    assert rates[20:] == pytest.approx([peer(step) for step in range(20, 200)])
    assert learning_rate(0, 1, 3, 0.1) == 3


def test_the_average_forgets_the_initial_weights_then_settles():
    assert ema_weight(0, 0.999) == 1
    assert ema_weight(10_000, 0.999) == pytest.approx(0.001)
