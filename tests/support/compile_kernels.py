"""Compiles every kernel as a GPU would run it, and prints what came out as JSON.

Run in a process of its own, without Triton's interpreter: `python compile_kernels.py 80`.
"""

import json
import re
import subprocess
import sys
import tempfile

import torch
import triton
from triton.backends.compiler import GPUTarget

from tcd_fast.config import PAPER
from tcd_fast.model.forecaster import Forecaster
from tcd_fast.model.unet import Norm
from tcd_kernels.fused import adagn, ddim, roi_loss

compiled = {}


class Driver:
    def get_current_target(self):
        return GPUTarget("cuda", int(sys.argv[1]), 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


def compile_instead_of_launching(kernel, grid):
    def launch(*args, **kwargs):
        binary = kernel.warmup(*args, grid=grid, **kwargs)
        compiled[binary.hash] = binary

    return launch


def paper_norms():
    """(channels, size, modulated) of each distinct norm in the paper's U-Net."""
    seen = set()
    model = Forecaster(PAPER).to("meta")
    for module in model.modules():
        if isinstance(module, Norm):
            module.register_forward_pre_hook(lambda _, a: seen.add((*a[0].shape[1:3], len(a) > 1)))
    with torch.device("meta"):
        model.unet(torch.empty(1, 2, 128, 128), torch.empty(1), torch.empty(1, 128))
    return sorted(seen)


def launch_all():
    for channels, size, modulated in paper_norms():
        for dtype in (torch.float16, torch.bfloat16):  # Sampling, training.
            x = torch.empty(2, size, size, channels, dtype=dtype).permute(0, 3, 1, 2)
            weight = torch.empty(channels)
            kind = torch.float32 if dtype == torch.float16 else dtype
            modulation = torch.empty(2, 2 * channels, dtype=kind) if modulated else None
            _, coefficients = adagn.forward(x, weight, weight, modulation, 32, 1e-5)
            if dtype == torch.bfloat16:
                adagn.backward(x, x, weight, weight, modulation, coefficients, 32)
    image = torch.empty(16, 1, 128, 128)
    _, total = roi_loss.forward(image.bfloat16(), image, image)
    roi_loss.backward(total, image.bfloat16(), image, image, total)
    ddim.update(image, image.half(), torch.empty(1000, 4), torch.zeros(1, dtype=torch.int64))


def launch_odd():
    """These need only compile. Triton turns an argument of 1 into a constant, for example."""
    for shape, groups in (((1, 1, 1, 5), 5), ((2, 14, 12, 32), 4), ((2, 56, 48, 48), 4)):
        x, weight = torch.empty(shape).permute(0, 3, 1, 2), torch.empty(shape[3])
        modulation = torch.empty(shape[0], 2 * shape[3])
        _, coefficients = adagn.forward(x, weight, weight, modulation, groups, 1e-5)
        adagn.backward(x, x, weight, weight, modulation, coefficients, groups)


def describe(binary):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(binary.asm["cubin"])
        file.flush()
        tool = triton.knobs.nvidia.cuobjdump.path
        usage = subprocess.check_output([tool, "-res-usage", file.name], text=True)
    figures = {name: int(value) for name, value in re.findall(r"(REG|STACK|LOCAL):(\d+)", usage)}
    accesses = re.findall(r"\b((?:ld|st)\.global)\S*?((?:\.v\d)?\.[bfsu]\d+)\s", binary.asm["ptx"])
    return {
        "name": binary.name,
        "registers": figures["REG"],
        "spilled": figures["STACK"] + figures["LOCAL"],
        "shared": binary.metadata.shared,
        "loads": sorted({width for kind, width in accesses if kind == "ld.global"}),
        "stores": sorted({width for kind, width in accesses if kind == "st.global"}),
    }


if __name__ == "__main__":
    triton.runtime.driver.set_active(Driver())
    triton.JITFunction.__getitem__ = compile_instead_of_launching
    launch_all()
    print(json.dumps([describe(binary) for binary in compiled.values()]))
    launch_odd()
