"""The names and bounds that options take, kept apart so that help imports nothing heavy."""

import re
from collections.abc import Sequence
from enum import StrEnum
from numbers import Real

from tcd_fast.errors import InputError

TIMESTEPS = 1000
MAX_DRAWS = 1000
MAX_HORIZON = 60  # Months.
MAX_SEED = 2**32 - 1
MAX_SUBJECTS = 99_999  # The most patients that one call simulates.


class Preset(StrEnum):
    tiny = "tiny"
    base = "base"
    paper = "paper"


class Solver(StrEnum):
    ddim = "ddim"
    dpmpp = "dpmpp"


class Precision(StrEnum):
    fast = "fast"  # 16-bit integers in a CPU's wide layers, and float16 on a GPU.
    float32 = "float32"


class RuleName(StrEnum):
    default = "default"
    ppmi = "ppmi"


class DoseTiming(StrEnum):
    cumulative = "cumulative"  # All doses since the first scan.
    recent = "recent"  # Those of the last three months before a scan.


def check_months(months: Sequence[object]) -> tuple[int, ...]:
    """Horizons, in rising order and each once."""
    valid = [m for m in months if isinstance(m, Real) and m in range(MAX_HORIZON + 1)]
    if not months or len(valid) < len(months):
        raise InputError(f"must be whole numbers of months from 0 to {MAX_HORIZON}")
    return tuple(sorted({int(float(month)) for month in valid}))


def parse_device(name: str) -> tuple[str, int | None]:
    """Its kind, and its number if it has one."""
    if not (found := re.fullmatch(r"(cpu|cuda)(?::(\d{1,3}))?", name)):
        raise InputError(f"the device must be cpu, cuda or cuda:N, not {name}")
    return found[1], int(found[2]) if found[2] else None
