"""SiLU and its derivative, as precise as the dtype that the result is stored in."""

import triton
import triton.language as tl

COMPILED = tl.constexpr(not triton.knobs.runtime.interpret)  # The interpreter has no assembly.


@triton.jit
def _tanh(x: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """In 16 bits, one instruction that is good to 11 bits. The exact one takes ten."""
    if COMPILED and dtype.primitive_bitwidth == 16:
        return tl.inline_asm_elementwise(
            "tanh.approx.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1
        )
    else:
        return 2 * tl.sigmoid(2 * x) - 1


@triton.jit
def silu_of_twice(half: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """silu(z) = h + h tanh(h), where h = z / 2. Callers fold the halving into their slopes."""
    return half + half * _tanh(half, dtype)


@triton.jit
def silu_backward(dy: tl.tensor, z: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    sigmoid = 0.5 + 0.5 * _tanh(0.5 * z, dtype)
    return dy * sigmoid * (1 + z * (1 - sigmoid))
