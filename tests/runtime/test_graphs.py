import itertools
from types import SimpleNamespace

import pytest
import torch

from tcd_fast.runtime.graphs import Capturer, tuned_cudnn
from tcd_fast.runtime.precision import without_tf32


@pytest.mark.parametrize("deterministic", [False, True])
def test_tuning_leaves_the_callers_settings_alone(monkeypatch, deterministic):
    cudnn = torch.backends.cudnn
    monkeypatch.setattr(cudnn, "deterministic", deterministic)
    with without_tf32(), tuned_cudnn():
        found = cudnn.benchmark, cudnn.deterministic, cudnn.conv.fp32_precision
    assert found == (not deterministic, deterministic, "ieee")
    assert not cudnn.benchmark and cudnn.allow_tf32


def test_no_two_capturers_share_a_stream(monkeypatch):
    pool = itertools.cycle(SimpleNamespace(cuda_stream=number) for number in range(32))
    monkeypatch.setattr(torch.cuda, "Stream", lambda: next(pool))
    monkeypatch.setattr(torch.cuda, "graph_pool_handle", lambda: None)
    kept = Capturer()
    assert kept.stream not in [Capturer().stream for _ in range(100)]
