import numpy as np
from numpy.typing import NDArray

def keep_freed_memory() -> None: ...
def soft_mask(
    slab: NDArray[np.float32],
    *,
    sigma: float,
    threshold: float,
    feather: float,
    attenuation: float,
    threads: int,
) -> NDArray[np.float32]: ...
def roi_weights(
    slab: NDArray[np.float32],
    *,
    sigma: float,
    fraction: float,
    agreement: float,
    buffer: int,
    weights: tuple[float, float, float],
    threads: int,
) -> NDArray[np.float32]: ...
def convolve_relu(
    image: NDArray[np.float32],
    kernel: NDArray[np.float32],
    bias: NDArray[np.float32],
    *,
    stride: int,
) -> NDArray[np.float32]: ...
def resample(
    values: NDArray[np.float32], affine: np.ndarray, shape: tuple[int, ...], *, cubic: bool
) -> NDArray[np.float32]: ...
