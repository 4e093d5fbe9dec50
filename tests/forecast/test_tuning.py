import itertools
from unittest import mock

import pytest
import torch

from tcd_fast.evaluation.doctor import random_model
from tcd_fast.forecast import tuning
from tcd_fast.forecast.sampler import Sampler
from tcd_fast.forecast.solvers import dpmpp
from tcd_fast.model import convolutions
from tcd_fast.model.config import TINY
from tcd_fast.model.convolutions import PYTORCH, WINOGRAD, Conv
from tcd_fast.runtime.precision import relative_error
from tcd_kernels import Blocks, Features, use_backend
from tests.support.graphs import TapeCapturer

SMALL = TINY.updated({"unet": {"widths": (8,), "groups": 1}})
BLOCKS = Blocks(16, 64, 16, 4, 2)


@pytest.fixture
def tune(fused, monkeypatch, tmp_path):
    """Tunes every layer of a small model, on a clock that favours one method."""
    import triton

    monkeypatch.setattr(tuning, "MIN_CHANNELS", 0)
    monkeypatch.setattr(tuning, "DIRECT", (BLOCKS,))
    monkeypatch.setattr(tuning, "TRANSFORMED", (WINOGRAD,))
    monkeypatch.setattr(tuning, "NARROW_DIRECT", BLOCKS)
    monkeypatch.setattr(tuning.grid, "SLICES", 1)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: str(tmp_path))

    def run(favourite, dtype=torch.float16):
        model = random_model(SMALL).place(fused)
        model.config = SMALL.model_copy(update={"canvas": (12, 8)})
        with mock.patch.object(
            tuning, "_seconds", lambda layer, _: 1 + (layer.frozen_as != favourite)
        ):
            return model, tuning.freeze_fastest(model, dtype)

    with triton.knobs.cache.scope():
        if fused.type == "cpu":
            triton.knobs.cache.dir = str(tmp_path)
        yield run


def methods(model):
    return {layer.frozen_as for layer in model.unet.modules() if isinstance(layer, Conv)}


@pytest.mark.parametrize("favourite", [WINOGRAD, BLOCKS])
def test_a_recorded_sampling_run_matches_float64(tune, fused, favourite):
    model, _ = tune(favourite)
    assert methods(model) - {PYTORCH} == {favourite}
    generator = torch.Generator().manual_seed(0)
    shapes = (1, 1, 12, 8), (1, 2, 12, 8), (1, 3)
    inputs = [torch.randn(shape, generator=generator) for shape in shapes]
    actual = Sampler(model, TapeCapturer())(*(t.to(fused) for t in inputs), dpmpp(2))
    with use_backend("reference"):
        wanted = Sampler(random_model(SMALL).double())(*(t.double() for t in inputs), dpmpp(2))
    assert relative_error(actual, wanted) < 5e-3


def test_a_wrong_method_is_never_kept_and_the_choice_is_remembered(tune, monkeypatch):
    def wrong(x, *_, **__):
        return Features(1.01 * right(x, *_, **__).values)

    right = convolutions.winograd_conv
    monkeypatch.setattr(convolutions, "winograd_conv", wrong)
    model, choices = tune(WINOGRAD)
    assert methods(model) == {PYTORCH}
    tried = itertools.chain.from_iterable(choice.trials for choice in choices)
    assert {trial.method for trial in tried} == {PYTORCH, BLOCKS}
    monkeypatch.setattr(tuning, "try_methods", mock.Mock(side_effect=AssertionError))
    assert tune(BLOCKS)[1] == choices


def test_narrow_models_are_not_tuned(fused):
    model = random_model(TINY).place(fused)
    assert tuning.freeze_fastest(model, torch.float16) == []
    assert methods(model) == {PYTORCH}
