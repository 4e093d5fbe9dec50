from unittest import mock

import pytest
import torch

from tcd_kernels import BackendError, backend, backend_for, use_backend

CPU, CUDA = torch.device("cpu"), torch.device("cuda")


def test_each_device_has_its_default(monkeypatch):
    monkeypatch.setattr(backend, "_has_triton", lambda: True)
    monkeypatch.setattr(backend, "_start_triton", lambda: None)
    assert (backend_for(CUDA), backend_for(CPU)) == ("triton", "native")
    assert backend_for(CPU, torch.float64) == "reference"
    with use_backend("reference"):
        assert backend_for(CUDA) == "reference"
    assert backend_for(CUDA) == "triton"


def test_a_missing_triton_is_an_error_until_the_user_opts_out(monkeypatch):
    monkeypatch.setattr(backend, "_has_triton", lambda: False)
    with pytest.raises(BackendError, match="need Triton"):
        backend_for(CUDA)
    monkeypatch.setenv("TCD_KERNELS", "reference")
    assert backend_for(CUDA) == "reference"


def test_a_misspelt_backend_is_an_error(monkeypatch):
    monkeypatch.setenv("TCD_KERNELS", "eager")
    with pytest.raises(BackendError, match="'eager'"):
        backend_for(CPU)


def test_a_missing_compiler_is_named(monkeypatch):
    runtime = pytest.importorskip("triton.runtime")
    type(broken := mock.Mock()).active = mock.PropertyMock(side_effect=RuntimeError("no compiler"))
    monkeypatch.setattr(runtime, "driver", broken)
    backend._start_triton.cache_clear()
    with pytest.raises(BackendError, match=r"a C compiler and Python\.h"):
        backend_for(CUDA)
