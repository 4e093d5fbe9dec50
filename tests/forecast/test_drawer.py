import copy
from unittest import mock

import numpy as np
import pytest
import torch

from tcd_fast.choices import Precision
from tcd_fast.errors import InputError
from tcd_fast.evaluation.doctor import random_model
from tcd_fast.forecast import drawer as drawers
from tcd_fast.forecast.drawer import Job, fast_drawer
from tcd_fast.forecast.solvers import ddim
from tcd_fast.formats import grid
from tcd_fast.model.config import PAPER
from tcd_fast.runtime.seeds import stream
from tcd_fast.simulator.example import example_patient
from tests.support.models import NARROW_PAPER

DEVICE = torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")


def draw(drawer, count):
    planes = torch.rand(grid.SLICES, 1, *grid.PLANE, generator=stream("planes")).to(DEVICE)
    code = planes.new_zeros(drawer.model.code_size)
    jobs = (Job(planes, code, stream(number), lambda image: image) for number in range(count))
    return np.stack(list(drawer(jobs, ddim(2))))


def test_a_float16_overflow_goes_on_in_a_wider_dtype_and_says_so(caplog):
    model = random_model(NARROW_PAPER)
    model.unet.stem.bias.data += 1e5 * torch.randn(16, generator=stream("bias"))
    wanted = draw(fast_drawer(copy.deepcopy(model), DEVICE, precision="float32"), 2)
    with mock.patch.object(drawers, "frozen_dtype", return_value=torch.float16):
        found = draw(fast_drawer(model, DEVICE, 1), 2)
    np.testing.assert_allclose(found, wanted, atol=0.1)
    (message,) = caplog.messages
    assert "overflows float16" in message


def test_batches_come_in_few_sizes():
    drawer = fast_drawer(random_model(NARROW_PAPER), DEVICE, 4)
    together, alone = draw(drawer, 7), draw(drawer, 1)
    assert {patients for _, patients in drawer.sampler._steps} == {4, 2, 1}
    np.testing.assert_allclose(together[:1], alone, atol=0.01)


@pytest.mark.gpu
def test_the_papers_model_fits_a_12_gb_card():
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(min(11e9 / torch.cuda.mem_get_info()[1], 1.0))
    try:
        drawer = fast_drawer(random_model(PAPER), DEVICE)
        for count in (1, 3, 16, 15):
            assert np.isfinite(draw(drawer, count)).all()
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_the_fast_precision_moves_no_ratio_by_more_than_0_2_percent():
    wide = NARROW_PAPER.updated({"unet": {"widths": (64, 128), "patch": 4}})
    drawers_by_precision = [fast_drawer(random_model(wide), DEVICE, 1, name) for name in Precision]
    fast, exact = (example_patient()[0].regions.ratios(draw(d, 1)) for d in drawers_by_precision)
    np.testing.assert_allclose(fast, exact, rtol=2e-3)
    assert {weight.dtype for weight in drawers_by_precision[1].model.parameters()} == {
        torch.float32
    }
    with pytest.raises(InputError, match="precision must be fast or float32"):
        fast_drawer(random_model(wide), DEVICE, precision="int8")
