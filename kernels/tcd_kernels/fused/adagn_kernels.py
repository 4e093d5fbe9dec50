"""AdaGN's six kernels over channels-last memory, (sample, pixel, channel).

Each direction makes per-channel sums over chunks of pixels, merges them into a few coefficients a
sample and channel, and applies those in one pass. Only the merge knows about groups, so the large
passes use full-width loads whatever the group size (12 and 24 channels occur).

With x̂ = (x − mean) rstd and z = x̂ gain + offset, the output is silu(z).

    coefficients  (N, 4, C)          mean, rstd, gain, offset
    partials      (N, chunks, 2, C)  forward: mean and M2; backward: Σ dz and Σ dz x̂
    slopes        (N, 2, C)          the group's means of gain dz and gain dz x̂

The large passes run on a grid of (chunks × channel blocks, N), the merges on (groups, N).
"""

import triton
import triton.language as tl


@triton.jit
def _place(C: tl.constexpr, BLOCK_C: tl.constexpr) -> tl.tuple:
    """This program's sample, chunk and channels. Neighbours in the grid are so in memory."""
    blocks: tl.constexpr = (C + BLOCK_C - 1) // BLOCK_C
    channels = (tl.program_id(0) % blocks) * BLOCK_C + tl.arange(0, BLOCK_C)
    return tl.program_id(1).to(tl.int64), tl.program_id(0) // blocks, channels


@triton.jit
def _tile(
    tile: tl.tensor, channels: tl.tensor, pixels: tl.tensor, C: tl.constexpr, BLOCK_P: tl.constexpr
) -> tl.tuple:
    """Offsets of a (BLOCK_P, BLOCK_C) tile within its sample, and which of them exist."""
    rows = tile * BLOCK_P + tl.arange(0, BLOCK_P)
    return rows[:, None] * C + channels[None, :], (rows < pixels)[:, None] & (channels < C)[None, :]


@triton.jit
def _load_pair(pointer: tl.tensor, channels: tl.tensor, C: tl.constexpr) -> tl.tuple:
    """Two consecutive rows of per-channel values, each as (1, BLOCK_C)."""
    first = tl.load(pointer + channels, channels < C, 0.0)
    second = tl.load(pointer + C + channels, channels < C, 0.0)
    return first[None, :], second[None, :]


@triton.jit
def _store_pair(
    pointer: tl.tensor,
    channels: tl.tensor,
    inside: tl.tensor,
    first: tl.tensor,
    second: tl.tensor,
    C: tl.constexpr,
) -> None:
    tl.store(pointer + channels, first, inside)
    tl.store(pointer + C + channels, second, inside)


@triton.jit
def _load_partials(
    partials_ptr: tl.tensor,
    chunks: tl.tensor,
    C: tl.constexpr,
    GROUP: tl.constexpr,
    BLOCK_K: tl.constexpr,
    BLOCK_G: tl.constexpr,
) -> tl.tuple:
    """One group's partials as two (BLOCK_K, BLOCK_G) tiles, zero where there is none."""
    sample = tl.program_id(1).to(tl.int64)
    channels = tl.program_id(0) * GROUP + tl.arange(0, BLOCK_G)
    in_group = tl.arange(0, BLOCK_G) < GROUP
    chunk = tl.arange(0, BLOCK_K)[:, None]
    inside = (chunk < chunks) & in_group[None, :]
    pointers = partials_ptr + (sample * chunks + chunk) * 2 * C + channels[None, :]
    return (
        sample,
        channels,
        in_group,
        tl.load(pointers, inside, 0.0),
        tl.load(pointers + C, inside, 0.0),
    )


@triton.jit
def _silu_backward(dy: tl.tensor, z: tl.tensor) -> tl.tensor:
    sigmoid = tl.sigmoid(z)
    return dy * sigmoid * (1 + z * (1 - sigmoid))


@triton.jit
def forward_partials(
    x_ptr: tl.tensor,
    partials_ptr: tl.tensor,
    pixels: tl.tensor,
    chunks: tl.tensor,
    C: tl.constexpr,
    BLOCK_P: tl.constexpr,
    BLOCK_C: tl.constexpr,
    TILES: tl.constexpr,
) -> None:
    sample, chunk, channels = _place(C, BLOCK_C)
    x_ptr += sample * pixels * C
    remaining = pixels - chunk * TILES * BLOCK_P
    # Sums are taken about the first tile's mean: E[x²] − E[x]² would lose a small variance.
    offsets, inside = _tile(chunk * TILES, channels, pixels, C, BLOCK_P)
    x = tl.load(x_ptr + offsets, inside, 0.0).to(tl.float32)
    pivot = tl.sum(x, 0) / tl.minimum(remaining, BLOCK_P)
    sums = tl.where(inside, x - pivot[None, :], 0.0)
    squares = sums * sums
    for tile in range(1, TILES):
        offsets, inside = _tile(chunk * TILES + tile, channels, pixels, C, BLOCK_P)
        x = tl.load(x_ptr + offsets, inside, 0.0).to(tl.float32)
        deviation = tl.where(inside, x - pivot[None, :], 0.0)
        sums += deviation
        squares += deviation * deviation
    total = tl.sum(sums, 0)
    drift = total / tl.minimum(remaining, TILES * BLOCK_P)
    m2 = tl.maximum(tl.sum(squares, 0) - total * drift, 0.0)
    partials_ptr += (sample * chunks + chunk) * 2 * C
    _store_pair(partials_ptr, channels, channels < C, pivot + drift, m2, C)


@triton.jit
def forward_merge(
    partials_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    modulation_ptr: tl.tensor,
    coefficients_ptr: tl.tensor,
    modulation_stride: tl.tensor,
    pixels: tl.tensor,
    chunks: tl.tensor,
    chunk_pixels: tl.tensor,
    eps: tl.tensor,
    C: tl.constexpr,
    GROUP: tl.constexpr,
    BLOCK_K: tl.constexpr,
    BLOCK_G: tl.constexpr,
) -> None:
    sample, channels, in_group, means, m2 = _load_partials(
        partials_ptr, chunks, C, GROUP, BLOCK_K, BLOCK_G
    )
    sizes = tl.minimum(tl.maximum(pixels - tl.arange(0, BLOCK_K) * chunk_pixels, 0), chunk_pixels)
    counts = tl.where(in_group[None, :], sizes[:, None], 0).to(tl.float32)
    mean = tl.sum(counts * means) / (pixels * GROUP)
    variance = tl.sum(m2 + counts * (means - mean) * (means - mean)) / (pixels * GROUP)

    gain = tl.load(weight_ptr + channels, in_group).to(tl.float32)
    offset = tl.load(bias_ptr + channels, in_group).to(tl.float32)
    if modulation_ptr is not None:
        modulation_ptr += sample * modulation_stride
        scale = 1 + tl.load(modulation_ptr + channels, in_group).to(tl.float32)
        gain *= scale
        offset = offset * scale + tl.load(modulation_ptr + C + channels, in_group).to(tl.float32)
    coefficients_ptr += sample * 4 * C
    _store_pair(coefficients_ptr, channels, in_group, mean, tl.rsqrt(variance + eps), C)
    _store_pair(coefficients_ptr + 2 * C, channels, in_group, gain, offset, C)


@triton.jit
def forward_apply(
    x_ptr: tl.tensor,
    coefficients_ptr: tl.tensor,
    y_ptr: tl.tensor,
    pixels: tl.tensor,
    C: tl.constexpr,
    BLOCK_P: tl.constexpr,
    BLOCK_C: tl.constexpr,
    TILES: tl.constexpr,
) -> None:
    sample, chunk, channels = _place(C, BLOCK_C)
    mean, rstd = _load_pair(coefficients_ptr + sample * 4 * C, channels, C)
    gain, offset = _load_pair(coefficients_ptr + (sample * 4 + 2) * C, channels, C)
    slope = rstd * gain
    x_ptr += sample * pixels * C
    y_ptr += sample * pixels * C
    for tile in range(TILES):
        offsets, inside = _tile(chunk * TILES + tile, channels, pixels, C, BLOCK_P)
        z = (tl.load(x_ptr + offsets, inside, 0.0).to(tl.float32) - mean) * slope + offset
        tl.store(y_ptr + offsets, z * tl.sigmoid(z), inside)


@triton.jit
def backward_partials(
    dy_ptr: tl.tensor,
    x_ptr: tl.tensor,
    coefficients_ptr: tl.tensor,
    partials_ptr: tl.tensor,
    pixels: tl.tensor,
    chunks: tl.tensor,
    C: tl.constexpr,
    BLOCK_P: tl.constexpr,
    BLOCK_C: tl.constexpr,
    TILES: tl.constexpr,
) -> None:
    sample, chunk, channels = _place(C, BLOCK_C)
    mean, rstd = _load_pair(coefficients_ptr + sample * 4 * C, channels, C)
    gain, offset = _load_pair(coefficients_ptr + (sample * 4 + 2) * C, channels, C)
    dy_ptr += sample * pixels * C
    x_ptr += sample * pixels * C
    sums = tl.zeros((BLOCK_P, BLOCK_C), tl.float32)
    products = tl.zeros((BLOCK_P, BLOCK_C), tl.float32)
    for tile in range(TILES):
        offsets, inside = _tile(chunk * TILES + tile, channels, pixels, C, BLOCK_P)
        normal = (tl.load(x_ptr + offsets, inside, 0.0).to(tl.float32) - mean) * rstd
        dy = tl.load(dy_ptr + offsets, inside, 0.0).to(tl.float32)
        dz = _silu_backward(dy, normal * gain + offset)
        sums += dz
        products += dz * normal
    partials_ptr += (sample * chunks + chunk) * 2 * C
    _store_pair(partials_ptr, channels, channels < C, tl.sum(sums, 0), tl.sum(products, 0), C)


@triton.jit
def backward_merge(
    partials_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    modulation_ptr: tl.tensor,
    slopes_ptr: tl.tensor,
    d_affine_ptr: tl.tensor,
    d_modulation_ptr: tl.tensor,
    modulation_stride: tl.tensor,
    pixels: tl.tensor,
    chunks: tl.tensor,
    C: tl.constexpr,
    GROUP: tl.constexpr,
    BLOCK_K: tl.constexpr,
    BLOCK_G: tl.constexpr,
) -> None:
    """Also writes each sample's gradients, (N, 2, C), of weight and bias and of scale and shift."""
    sample, channels, in_group, sums, products = _load_partials(
        partials_ptr, chunks, C, GROUP, BLOCK_K, BLOCK_G
    )
    d_offset, d_gain = tl.sum(sums, 0), tl.sum(products, 0)
    weight = tl.load(weight_ptr + channels, in_group, 0.0).to(tl.float32)
    d_weight, d_bias = d_gain, d_offset
    if modulation_ptr is not None:
        bias = tl.load(bias_ptr + channels, in_group, 0.0).to(tl.float32)
        d_scale = d_gain * weight + d_offset * bias
        _store_pair(d_modulation_ptr + sample * 2 * C, channels, in_group, d_scale, d_offset, C)
        modulation_ptr += sample * modulation_stride
        scale = 1 + tl.load(modulation_ptr + channels, in_group, 0.0).to(tl.float32)
        d_weight, d_bias = d_gain * scale, d_offset * scale
    _store_pair(d_affine_ptr + sample * 2 * C, channels, in_group, d_weight, d_bias, C)
    level = tl.sum(weight * d_bias) / (pixels * GROUP)
    tilt = tl.sum(weight * d_weight) / (pixels * GROUP)
    _store_pair(slopes_ptr + sample * 2 * C, channels, in_group, level, tilt, C)


@triton.jit
def backward_apply(
    dy_ptr: tl.tensor,
    x_ptr: tl.tensor,
    coefficients_ptr: tl.tensor,
    slopes_ptr: tl.tensor,
    dx_ptr: tl.tensor,
    pixels: tl.tensor,
    C: tl.constexpr,
    BLOCK_P: tl.constexpr,
    BLOCK_C: tl.constexpr,
    TILES: tl.constexpr,
) -> None:
    sample, chunk, channels = _place(C, BLOCK_C)
    mean, rstd = _load_pair(coefficients_ptr + sample * 4 * C, channels, C)
    gain, offset = _load_pair(coefficients_ptr + (sample * 4 + 2) * C, channels, C)
    level, tilt = _load_pair(slopes_ptr + sample * 2 * C, channels, C)
    dy_ptr += sample * pixels * C
    x_ptr += sample * pixels * C
    dx_ptr += sample * pixels * C
    for tile in range(TILES):
        offsets, inside = _tile(chunk * TILES + tile, channels, pixels, C, BLOCK_P)
        normal = (tl.load(x_ptr + offsets, inside, 0.0).to(tl.float32) - mean) * rstd
        dy = tl.load(dy_ptr + offsets, inside, 0.0).to(tl.float32)
        dz = _silu_backward(dy, normal * gain + offset)
        tl.store(dx_ptr + offsets, rstd * (gain * dz - level - normal * tilt), inside)
