import pytest
import torch

from tcd_fast.errors import InputError
from tcd_fast.runtime import device


@pytest.fixture
def machine(monkeypatch):
    def build(count=1, starts=True, capability=(8, 0), cuda="13.0"):
        monkeypatch.setattr(torch.version, "cuda", cuda)
        answers = {
            "device_count": count,
            "is_available": starts,
            "get_device_capability": capability,
            "get_device_name": "card",
            "get_arch_list": ["sm_75", "sm_90a", "sm_100", "compute_120"],
        }
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)

    return build


def test_the_default_is_this_ranks_gpu_or_else_the_cpu(machine, monkeypatch):
    machine(count=0, starts=False)
    assert device.choose() == torch.device("cpu")
    machine(count=2)
    monkeypatch.setenv("LOCAL_RANK", "1")
    chosen = [str(device.choose(name)) for name in (None, "cuda", "cuda:0", "cpu")]
    assert chosen == ["cuda:1", "cuda:1", "cuda:0", "cpu"]


@pytest.mark.parametrize(
    ("facts", "name", "cause"),
    [
        ({"starts": False}, None, "driver may be too old"),
        ({"capability": (7, 0)}, None, "capability 7.0, and the kernels need 7.5"),
        ({}, "cuda:3", "no GPU 3 among the 1"),
        ({"cuda": None}, "cuda", "built without CUDA"),
        ({}, "gpu", "must be cpu, cuda or cuda:N"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_refused_with_the_cause(machine, facts, name, cause):
    machine(**facts)
    with pytest.raises(InputError, match=cause):
        device.choose(name)
    assert device.choose("cpu") == torch.device("cpu")
