"""Forecast a DaTscan one year ahead with treatment-conditioned diffusion."""
