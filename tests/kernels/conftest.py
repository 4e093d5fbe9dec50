import pytest
import torch

GUARD = 64


@pytest.fixture
def guarded(monkeypatch):
    """Every buffer a kernel is given lies between NaNs, and every output starts as NaN.

    A read out of bounds or an output left unwritten then shows in the result, and a write out of
    bounds is caught here. Yields a function that guards an input.
    """
    blocks, empty_like, new_empty = [], torch.empty_like, torch.Tensor.new_empty

    def surround(like):
        if not like.numel():  # The interpreter's own handles.
            return like
        blocks.append(like.new_full((like.numel() + 2 * GUARD,), torch.nan))
        return blocks[-1][GUARD:-GUARD].as_strided(like.shape, like.stride()).detach()

    monkeypatch.setattr(torch, "empty_like", lambda *a, **k: surround(empty_like(*a, **k)))
    monkeypatch.setattr(torch.Tensor, "new_empty", lambda *a, **k: surround(new_empty(*a, **k)))
    yield lambda tensor: surround(tensor).copy_(tensor)
    for block in blocks:
        assert block[:GUARD].isnan().all() and block[-GUARD:].isnan().all()
