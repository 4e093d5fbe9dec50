"""Fused operations for diffusion U-Nets: Triton on CUDA, a PyTorch reference elsewhere."""

from tcd_kernels.adagn import adagn
from tcd_kernels.backend import Backend, BackendError, backend_for, use_backend
from tcd_kernels.ddim import ddim_update
from tcd_kernels.residual import Features, residual_add
from tcd_kernels.roi_loss import roi_loss

__all__ = [
    "Backend",
    "BackendError",
    "Features",
    "adagn",
    "backend_for",
    "ddim_update",
    "residual_add",
    "roi_loss",
    "use_backend",
]
