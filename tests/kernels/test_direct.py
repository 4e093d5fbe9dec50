import pytest
import torch
import torch.nn.functional as F

from tcd_fast.runtime.precision import relative_error
from tcd_kernels import BackendError, Blocks, adagn, direct_conv, pack_direct, use_backend

BLOCKS = Blocks(16, 64, 16, 4, 2)


@pytest.mark.parametrize(
    ("side", "upsample", "own", "skipped", "outputs", "size", "blocks"),
    [
        (3, False, 24, 0, 20, (5, 19), BLOCKS),
        (3, False, 16, 0, 16, (4, 16), BLOCKS),  # No block reaches past an edge.
        (3, False, 8, 0, 1, (1, 1), BLOCKS),
        (3, True, 8, 0, 20, (5, 3), BLOCKS),
        (1, False, 24, 8, 20, (3, 17), BLOCKS),
        (3, False, 64, 0, 128, (17, 9), Blocks(128, 256, 64, 8, 3)),
    ],
)
def test_it_matches_float64(fused, guarded, side, upsample, own, skipped, outputs, size, blocks):
    """With a mean far above the spread, which the next norm's statistics must survive."""
    generator, zoom = torch.Generator().manual_seed(0), 1 + upsample

    def random(*shape):
        values = torch.randn(shape, generator=generator).half().to(fused)
        return values.contiguous(memory_format=torch.channels_last) if len(shape) == 4 else values

    x, weight = random(2, own + skipped, *size), random(outputs, own + skipped, side, side) / 8
    bias, residual = 100 + random(outputs), random(2, outputs, zoom * size[0], zoom * size[1])
    parts = [
        part.contiguous(memory_format=torch.channels_last) for part in x.split([own, skipped], 1)
    ]
    packed = pack_direct(weight.float(), upsample).half()
    skip = guarded(parts[1]) if skipped else None
    found = direct_conv(guarded(parts[0]), guarded(packed), blocks, bias, guarded(residual), skip)
    enlarged = F.interpolate(x.double(), scale_factor=zoom)
    wanted = F.conv2d(enlarged, weight.double(), bias.double(), padding=side // 2) + residual
    assert (found.values - wanted).abs().max() < 0.07  # One step of float16 near 100.
    ones = torch.ones_like(bias)
    with use_backend("reference"):
        normalised = adagn(found.values.double(), 1, ones, ones)
    assert relative_error(adagn(found, 1, ones, ones), normalised) < 2e-3


def test_wrong_arguments_are_refused(fused):
    x, weight = torch.ones(1, 12, 4, 4, device=fused).half(), torch.ones(16, 12, 3, 3, device=fused)
    with pytest.raises(ValueError, match="multiples of 16 bytes"):
        direct_conv(x, pack_direct(weight), BLOCKS)
    with pytest.raises(ValueError, match="must be packed"):
        direct_conv(x, weight, BLOCKS)
    with pytest.raises(BackendError), use_backend("reference"):
        direct_conv(x, pack_direct(weight), BLOCKS)
