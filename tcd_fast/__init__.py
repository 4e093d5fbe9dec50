"""Forecast a DaTscan up to five years ahead with treatment-conditioned diffusion.

The names in `__all__` are the public API. Each is imported on first use, since some need PyTorch.
"""

import importlib
from typing import TYPE_CHECKING

from tcd_fast.errors import InputError, Stopped
from tcd_fast.runtime import forks  # noqa: F401 - It must be there before any fork.

if TYPE_CHECKING:
    from tcd_fast.api.cohorts import prepare
    from tcd_fast.api.doses import monthly_ledd
    from tcd_fast.api.evaluation import evaluate
    from tcd_fast.api.measuring import measure
    from tcd_fast.api.models import Forecast, Model, load_run
    from tcd_fast.api.scans import Inspection, inspect_scan
    from tcd_fast.api.training import train

__all__ = [
    "Forecast",
    "InputError",
    "Inspection",
    "Model",
    "Stopped",
    "evaluate",
    "inspect_scan",
    "load_run",
    "measure",
    "monthly_ledd",
    "prepare",
    "train",
]

_HOMES = {
    "cohorts": ["prepare"],
    "doses": ["monthly_ledd"],
    "evaluation": ["evaluate"],
    "measuring": ["measure"],
    "models": ["Forecast", "Model", "load_run"],
    "scans": ["Inspection", "inspect_scan"],
    "training": ["train"],
}


def __getattr__(name: str) -> object:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"tcd_fast.api.{home}"), name)
    raise AttributeError(f"module 'tcd_fast' has no attribute {name!r}")
