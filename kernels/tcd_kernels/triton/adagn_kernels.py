"""AdaGN's kernels.

Each direction has per-channel sums over chunks of pixels, merges them into a few coefficients a
sample and channel, and applies those in one pass. Only the merges know about groups, the input
bias and the join of two sources, so the large passes use full-width loads whatever the group size
(12 and 24 channels occur). They run once a source: C counts its channels, and ALL those of both.

With x̂ = (x − mean) rstd and z = x̂ gain + offset, the output is silu(z).

    coefficients  (N, 5, ALL)          mean less the input bias, rstd, gain, offset, Σ x̂
    partials      (N, chunks, 2, ALL)  Σ dz, Σ dz x̂
    slopes        (N, 2, ALL)          the group's means of gain dz and of gain dz x̂

The merges run on a grid of (groups, N).
"""

import triton
import triton.language as tl

from tcd_kernels.triton.activation import silu_backward, silu_of_twice
from tcd_kernels.triton.tiling import place, store_pair, tile_rows


@triton.jit
def _load_pair(pointers: tl.tensor, stride: tl.constexpr, inside: tl.tensor) -> tl.tuple:
    """Two consecutive rows of per-channel values, each as (1, BLOCK_C)."""
    return tl.load(pointers, inside, 0.0)[None, :], tl.load(pointers + stride, inside, 0.0)[None, :]


@triton.jit
def load_coefficients(
    pointer: tl.tensor, sample: tl.tensor, channels: tl.tensor, C: tl.constexpr, ALL: tl.constexpr
) -> tl.tuple:
    """Mean, rstd, gain and offset, each as (1, BLOCK_C)."""
    coefficients = pointer + sample * 5 * ALL + channels
    mean, rstd = _load_pair(coefficients, ALL, channels < C)
    gain, offset = _load_pair(coefficients + 2 * ALL, ALL, channels < C)
    return mean, rstd, gain, offset


@triton.jit
def _group(GROUP: tl.constexpr, BLOCK_G: tl.constexpr) -> tl.tuple:
    """This merging program's sample and channels, and which of those are in its group."""
    lanes = tl.arange(0, BLOCK_G)
    return tl.program_id(1).to(tl.int64), tl.program_id(0) * GROUP + lanes, lanes < GROUP


@triton.jit
def _load_chunks(
    pointer: tl.tensor,
    sample: tl.tensor,
    channels: tl.tensor,
    wanted: tl.tensor,
    chunks: tl.tensor,
    row: tl.constexpr,
    ROWS: tl.constexpr,
    C: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> tl.tensor:
    """From (N, chunks, ROWS, C), a (BLOCK_K, BLOCK_G) tile that is zero where there is nothing."""
    chunk = tl.arange(0, BLOCK_K)[:, None]
    inside = (chunk < chunks) & (wanted & (channels >= 0) & (channels < C))[None, :]
    rows = (sample * chunks + chunk) * ROWS + row
    return tl.load(pointer + rows * C + channels[None, :], inside, 0.0)


@triton.jit(do_not_specialize=["chunks", "skip_chunks"])
def forward_merge(
    moments_ptr: tl.tensor,
    skip_moments_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    modulation_ptr: tl.tensor,
    input_bias_ptr: tl.tensor,
    coefficients_ptr: tl.tensor,
    modulation_stride: tl.tensor,
    pixels: tl.tensor,
    chunks: tl.tensor,
    skip_chunks: tl.tensor,
    eps: tl.tensor,
    C: tl.tensor,
    ALL: tl.tensor,
    GROUP: tl.constexpr,
    BLOCK_K: tl.constexpr,
    BLOCK_G: tl.constexpr,
) -> None:
    sample, channels, in_group = _group(GROUP, BLOCK_G)
    moments: tl.tuple = ()
    for row in tl.static_range(3):
        both = _load_chunks(moments_ptr, sample, channels, in_group, chunks, row, 3, C, BLOCK_K)
        if skip_moments_ptr is not None:
            own = skip_moments_ptr, sample, channels - C, in_group, skip_chunks
            both += _load_chunks(*own, row, 3, ALL - C, BLOCK_K)
        moments += (both,)
    means, m2, counts = moments
    input_bias = tl.zeros((BLOCK_G,), tl.float32)
    if input_bias_ptr is not None:
        input_bias = tl.load(input_bias_ptr + channels, in_group, 0.0).to(tl.float32)
    means += input_bias[None, :]
    mean = tl.sum(counts * means) / (pixels * GROUP)
    deviations = means - mean
    rstd = tl.rsqrt(tl.sum(m2 + counts * deviations * deviations) / (pixels * GROUP) + eps)

    gain = tl.load(weight_ptr + channels, in_group).to(tl.float32)
    offset = tl.load(bias_ptr + channels, in_group).to(tl.float32)
    if modulation_ptr is not None:
        modulation = modulation_ptr + sample * modulation_stride + channels
        scale = 1 + tl.load(modulation, in_group).to(tl.float32)
        gain *= scale
        offset = offset * scale + tl.load(modulation + ALL, in_group).to(tl.float32)
    coefficients = coefficients_ptr + sample * 5 * ALL + channels
    store_pair(coefficients, ALL, mean - input_bias, rstd, in_group)
    store_pair(coefficients + 2 * ALL, ALL, gain, offset, in_group)
    tl.store(coefficients + 4 * ALL, rstd * tl.sum(counts * deviations, 0), in_group)


@triton.jit
def forward_apply(
    x_ptr: tl.tensor,
    coefficients_ptr: tl.tensor,
    y_ptr: tl.tensor,
    pixels: tl.tensor,
    ALL: tl.constexpr,
    C: tl.constexpr,
    BLOCK_P: tl.constexpr,
    BLOCK_C: tl.constexpr,
    TILES: tl.constexpr,
) -> None:
    sample, chunk, channels = place(C, BLOCK_C)
    mean, rstd, gain, offset = load_coefficients(coefficients_ptr, sample, channels, C, ALL)
    slope, offset = rstd * gain / 2, offset / 2
    x_ptr += sample * pixels * C
    y_ptr += sample * pixels * ALL
    for index in range(TILES):
        rows, inside = tile_rows(chunk * TILES + index, channels, pixels, C, BLOCK_P)
        x = tl.load(x_ptr + (rows * C + channels[None, :]), inside, 0.0).to(tl.float32)
        y = silu_of_twice((x - mean) * slope + offset, y_ptr.dtype.element_ty)
        tl.store(y_ptr + (rows * ALL + channels[None, :]), y, inside)


@triton.jit
def backward_partials(
    dy_ptr: tl.tensor,
    x_ptr: tl.tensor,
    coefficients_ptr: tl.tensor,
    partials_ptr: tl.tensor,
    pixels: tl.tensor,
    chunks: tl.tensor,
    ALL: tl.constexpr,
    C: tl.constexpr,
    BLOCK_P: tl.constexpr,
    BLOCK_C: tl.constexpr,
    TILES: tl.constexpr,
) -> None:
    sample, chunk, channels = place(C, BLOCK_C)
    mean, rstd, gain, offset = load_coefficients(coefficients_ptr, sample, channels, C, ALL)
    dy_ptr += sample * pixels * ALL
    x_ptr += sample * pixels * C
    sums = tl.zeros((BLOCK_P, BLOCK_C), tl.float32)
    products = tl.zeros((BLOCK_P, BLOCK_C), tl.float32)
    for index in range(TILES):
        rows, inside = tile_rows(chunk * TILES + index, channels, pixels, C, BLOCK_P)
        x = tl.load(x_ptr + (rows * C + channels[None, :]), inside, 0.0).to(tl.float32)
        dy = tl.load(dy_ptr + (rows * ALL + channels[None, :]), inside, 0.0).to(tl.float32)
        normal = (x - mean) * rstd
        dz = silu_backward(dy, normal * gain + offset, x_ptr.dtype.element_ty)
        sums += dz
        products += dz * normal
    partials = partials_ptr + (sample * chunks + chunk) * 2 * ALL + channels
    store_pair(partials, ALL, tl.sum(sums, 0), tl.sum(products, 0), channels < C)


@triton.jit
def backward_merge(
    partials_ptr: tl.tensor,
    coefficients_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    modulation_ptr: tl.tensor,
    slopes_ptr: tl.tensor,
    d_vectors_ptr: tl.tensor,
    d_modulation_ptr: tl.tensor,
    modulation_stride: tl.tensor,
    pixels: tl.tensor,
    chunks: tl.tensor,
    ALL: tl.constexpr,
    GROUP: tl.constexpr,
    BLOCK_K: tl.constexpr,
    BLOCK_G: tl.constexpr,
) -> None:
    """Also writes each sample's gradients of (weight, bias, input bias) and of (scale, shift)."""
    sample, channels, in_group = _group(GROUP, BLOCK_G)
    d_offset = tl.sum(
        _load_chunks(partials_ptr, sample, channels, in_group, chunks, 0, 2, ALL, BLOCK_K), 0
    )
    d_gain = tl.sum(
        _load_chunks(partials_ptr, sample, channels, in_group, chunks, 1, 2, ALL, BLOCK_K), 0
    )
    weight = tl.load(weight_ptr + channels, in_group, 0.0).to(tl.float32)
    bias = tl.load(bias_ptr + channels, in_group, 0.0).to(tl.float32)
    d_scale = d_gain * weight + d_offset * bias
    store_pair(d_modulation_ptr + sample * 2 * ALL + channels, ALL, d_scale, d_offset, in_group)
    d_weight, d_bias = d_gain, d_offset
    if modulation_ptr is not None:
        modulation = modulation_ptr + sample * modulation_stride + channels
        scale = 1 + tl.load(modulation, in_group, 0.0).to(tl.float32)
        d_weight, d_bias = d_gain * scale, d_offset * scale
    level = tl.sum(weight * d_bias) / (pixels * GROUP)
    tilt = tl.sum(weight * d_weight) / (pixels * GROUP)
    store_pair(slopes_ptr + sample * 2 * ALL + channels, ALL, level, tilt, in_group)

    # The input bias's gradient is dx summed over the pixels, which these sums already give.
    coefficients = coefficients_ptr + sample * 5 * ALL + channels
    rstd = tl.load(coefficients + ALL, in_group)
    normal_sum = tl.load(coefficients + 4 * ALL, in_group)
    d_input_bias = rstd * (weight * d_bias - pixels * level - normal_sum * tilt)
    d_vectors = d_vectors_ptr + sample * 3 * ALL + channels
    store_pair(d_vectors, ALL, d_weight, d_bias, in_group)
    tl.store(d_vectors + 2 * ALL, d_input_bias, in_group)


@triton.jit
def backward_apply(
    dy_ptr: tl.tensor,
    x_ptr: tl.tensor,
    coefficients_ptr: tl.tensor,
    slopes_ptr: tl.tensor,
    dx_ptr: tl.tensor,
    pixels: tl.tensor,
    ALL: tl.constexpr,
    C: tl.constexpr,
    BLOCK_P: tl.constexpr,
    BLOCK_C: tl.constexpr,
    TILES: tl.constexpr,
) -> None:
    sample, chunk, channels = place(C, BLOCK_C)
    mean, rstd, gain, offset = load_coefficients(coefficients_ptr, sample, channels, C, ALL)
    level, tilt = _load_pair(slopes_ptr + sample * 2 * ALL + channels, ALL, channels < C)
    dy_ptr += sample * pixels * ALL
    x_ptr += sample * pixels * C
    dx_ptr += sample * pixels * C
    for index in range(TILES):
        rows, inside = tile_rows(chunk * TILES + index, channels, pixels, C, BLOCK_P)
        offsets = rows * C + channels[None, :]
        normal = (tl.load(x_ptr + offsets, inside, 0.0).to(tl.float32) - mean) * rstd
        dy = tl.load(dy_ptr + (rows * ALL + channels[None, :]), inside, 0.0).to(tl.float32)
        dz = silu_backward(dy, normal * gain + offset, x_ptr.dtype.element_ty)
        tl.store(dx_ptr + offsets, rstd * (gain * dz - level - normal * tilt), inside)
