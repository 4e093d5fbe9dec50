import pytest
import torch

from tcd_fast.runtime.graphs import tuned_cudnn
from tcd_fast.runtime.precision import without_tf32


@pytest.mark.parametrize("deterministic", [False, True])
def test_tuning_leaves_the_callers_settings_alone(monkeypatch, deterministic):
    cudnn = torch.backends.cudnn
    monkeypatch.setattr(cudnn, "deterministic", deterministic)
    with without_tf32(), tuned_cudnn():
        found = cudnn.benchmark, cudnn.deterministic, cudnn.conv.fp32_precision
    assert found == (not deterministic, deterministic, "ieee")
    assert not cudnn.benchmark and cudnn.allow_tf32
