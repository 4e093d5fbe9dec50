"""Where the model runs."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch

from tcd_fast.choices import parse_device
from tcd_fast.errors import InputError
from tcd_fast.runtime import forks
from tcd_kernels import BackendError, backend_for
from tcd_kernels.cpu import arrays

OLDEST_GPU = 75  # As compute capability × 10. The kernels' tanh instruction came with Turing.
FORKED = "a forked process cannot use the GPU; start workers with 'spawn'"


def choose(name: str | torch.device | None = None) -> torch.device:
    """By default a CUDA device if there is one: under torchrun, this rank's."""
    if not name:
        # GPUs are counted without starting CUDA, so one with too old a driver is refused below.
        name = "cuda" if torch.cuda.device_count() else "cpu"
    kind, index = parse_device(str(name))
    if kind == "cpu":
        return torch.device("cpu")
    index = int(os.environ.get("LOCAL_RANK", 0)) if index is None else index
    if problem := _gpu_problem(index):
        raise InputError(f"{problem}; to do without a GPU, choose the device cpu")
    return torch.device("cuda", index)


def _gpu_problem(index: int) -> str | None:
    if not torch.version.cuda:
        return f"PyTorch {torch.__version__} is built without CUDA"
    if forks.inherited_pytorch() and torch.cuda._is_in_bad_fork():
        return FORKED
    if index >= (count := torch.cuda.device_count()):
        return f"there is no GPU {index} among the {count} that are visible"
    if not torch.cuda.is_available():
        return f"CUDA {torch.version.cuda} does not start; the GPU's driver may be too old for it"
    major, minor = torch.cuda.get_device_capability(index)
    built = [int(re.findall(r"\d+", name)[0]) for name in torch.cuda.get_arch_list()]
    if 10 * major + minor < (least := max(min(built), OLDEST_GPU)):
        return (
            f"the {torch.cuda.get_device_name(index)} has compute capability {major}.{minor}, and"
            f" the kernels need {least / 10}"
        )
    return None


@contextmanager
def working_on(device: torch.device, remedy: str = "choose another device") -> Iterator[None]:
    """Makes `device` the current one, and puts its failures in the block in a user's terms.

    `remedy` is what else to do if a GPU's memory runs out.
    """
    if forks.inherited_pytorch():
        if device.type == "cuda" and torch.cuda._is_in_bad_fork():
            raise InputError(FORKED)
        torch.set_num_threads(1)  # It would wait for its parent's threads for ever.
    try:
        with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
            yield
    except BackendError as error:
        raise InputError(str(error)) from error
    except torch.OutOfMemoryError as error:
        raise InputError(f"the GPU ran out of memory; free some, or {remedy}") from error
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "can't allocate memory" not in str(error):
            raise
        raise InputError("the machine ran out of memory; free some, or ask for less") from error


def describe(device: torch.device) -> str:
    """The device and the path in use, in one line."""
    backend = backend_for(device)
    if backend == "native":
        kernels = f"C++ Winograd kernels ({arrays.describe()})"
    else:
        kernels = "Triton kernels" if backend == "triton" else "PyTorch reference ops"
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, {kernels}"
    return f"CPU ({torch.get_num_threads()} threads), {kernels}"
