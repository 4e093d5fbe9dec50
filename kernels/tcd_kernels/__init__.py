"""Fused operations for diffusion U-Nets: Triton on CUDA, C++ on a CPU, and PyTorch references."""

from tcd_kernels.adagn import Norm, adagn
from tcd_kernels.backend import Backend, BackendError, backend_for, use_backend
from tcd_kernels.cpu.integers import integers_suit, pack_integers
from tcd_kernels.ddim import ddim_update
from tcd_kernels.direct import Blocks, direct_conv, pack_direct
from tcd_kernels.pointwise import pointwise_conv
from tcd_kernels.residual import Features, residual_add
from tcd_kernels.roi_loss import roi_loss
from tcd_kernels.winograd import pack_winograd, winograd_conv, winograd_suits

__all__ = [
    "Backend",
    "BackendError",
    "Blocks",
    "Features",
    "Norm",
    "adagn",
    "backend_for",
    "ddim_update",
    "direct_conv",
    "integers_suit",
    "pack_direct",
    "pack_integers",
    "pack_winograd",
    "pointwise_conv",
    "residual_add",
    "roi_loss",
    "use_backend",
    "winograd_conv",
    "winograd_suits",
]
