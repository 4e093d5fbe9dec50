"""Compiles every kernel as a GPU would run it, and prints what came out as JSON.

Run in a process of its own, without Triton's interpreter:
`python -m tests.support.compile_kernels 80`.
"""

import json
import re
import subprocess
import sys
import tempfile

import torch
import triton
from triton.backends.compiler import GPUTarget

from tcd_fast.forecast.sampler import Step
from tcd_fast.forecast.tuning import DESCRIPTORS, DIRECT, methods_for
from tcd_fast.model.config import PAPER
from tcd_fast.model.convolutions import WINOGRAD, Conv
from tcd_fast.model.run import new_model
from tcd_kernels import adagn, roi_loss, use_backend
from tests.support.launches import Launching

compiled = {}


class Driver:
    def get_current_target(self):
        return GPUTarget("cuda", int(sys.argv[1]), 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


def compile_only(kernel, grid, args, kwargs):
    binary = kernel.warmup(*args, grid=grid, **kwargs)
    compiled[binary.hash] = binary


def launch_model(config, dtype, training, choose=lambda methods: methods[0]):
    """One real pass on the meta device, so that each kernel gets the arguments of a GPU run."""
    with torch.device("meta"):
        model = new_model(config).place("meta")
        image = torch.empty(2, 1, *config.canvas)
        conditions = image.expand(-1, model.coding.plane_count, -1, -1)
        for layer in model.unet.modules():
            if isinstance(layer, Conv):
                with use_backend("triton"):
                    layer.freeze(dtype, choose(methods_for(layer, image.device)))
        modulation = torch.empty(2, model.unet.modulation.out_features)
        with use_backend("triton"), Launching(compile_only), torch.set_grad_enabled(training):
            if training:
                noisy, conditions = model.unet.fold(image), model.unet.fold(conditions)
                velocity = model.velocity(noisy, torch.empty(2), conditions, modulation.to(dtype))
                roi_loss(velocity, noisy, noisy).backward()
            else:
                Step(model, image, conditions, 1)()


def launch_odd():
    """These need only compile. Triton turns an argument of 1 into a constant, for example."""
    x, weight = torch.empty(1, 5, 1, 1, device="meta"), torch.empty(5, device="meta")
    with use_backend("triton"), Launching(compile_only):
        adagn(x.requires_grad_(), 5, weight, weight).sum().backward()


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
    launch_model(PAPER, torch.float16, training=False)
    if sys.argv[1] == "80":  # Its kernels use nothing that differs on later GPUs.
        launch_model(PAPER, torch.bfloat16, training=True)
    launch_model(
        PAPER, torch.float16, False, lambda ways: WINOGRAD if WINOGRAD in ways else ways[0]
    )
    if (int(sys.argv[1]) // 10, 0) >= DESCRIPTORS:
        for blocks in DIRECT:
            launch_model(
                PAPER, torch.float16, False, lambda ways, b=blocks: b if b in ways else ways[-1]
            )
    print(json.dumps([describe(binary) for binary in compiled.values()]))
    if sys.argv[1] == "80":
        launch_odd()
