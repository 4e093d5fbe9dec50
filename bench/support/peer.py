"""The peer: diffusers' U-Net with our architecture and weights, and the usual loops round it."""

import copy
from typing import NamedTuple

import torch
import torch._inductor.config
import torch.nn.functional as F
from diffusers import DPMSolverMultistepScheduler
from torch.utils.flop_counter import FlopCounterMode

from bench.support.harness import DEVICE, GPU
from tcd_fast.model.schedule import diffuse
from tcd_fast.runtime.precision import mixed_precision
from tcd_kernels.roi_loss import roi_loss_reference
from tests.support.diffusers_unet import as_diffusers, ddim_scheduler


class Setting(NamedTuple):
    bfloat16: bool
    channels_last: bool
    compiled: bool = False  # Under max-autotune, which includes CUDA Graphs.


EAGER, COMPILED = "diffusers eager", "diffusers compiled"
PYTORCH = {
    EAGER: Setting(GPU, channels_last=False),
    f"{EAGER}, channels-last": Setting(GPU, channels_last=True),
    COMPILED: Setting(GPU, channels_last=True, compiled=True),
}
# On a processor without bfloat16, autocast emulates it and takes minutes a step.
if not GPU and torch.ops.mkldnn._is_mkldnn_bf16_supported():
    PYTORCH[f"{EAGER}, autocast"] = Setting(True, channels_last=True)
    PYTORCH[f"{COMPILED}, autocast"] = Setting(True, channels_last=True, compiled=True)


class Peer(torch.nn.Module):
    """Called like a Forecaster."""

    def __init__(self, model):
        super().__init__()
        self.config, self.code_size = model.config, model.code_size
        self.autocast = False
        self.unet = as_diffusers(model.unet, model.config.unet)
        self.condition = copy.deepcopy(model.unet.condition)
        self.levels = torch.nn.Buffer(model.levels.clone())

    def forward(self, noisy, timesteps, conditions, treatment):
        dtype, patch = self.unet.dtype, self.config.unet.patch
        images = torch.cat([noisy, conditions], 1).to(dtype)
        images = F.pixel_unshuffle(images, patch) if patch > 1 else images
        velocity = self.unet(images, timesteps, self.condition(treatment).to(dtype)).sample
        return F.pixel_shuffle(velocity, patch) if patch > 1 else velocity

    def run_as(self, implementation, freezing=False):
        """`freezing` lets the compiler fold and pack the weights, for inference."""
        torch._inductor.config.freezing, setting = freezing, PYTORCH[implementation]
        self.autocast = setting.bfloat16 and not GPU
        if setting.channels_last:
            self.to(memory_format=torch.channels_last)
        if setting.compiled:
            self.compile(mode="max-autotune", dynamic=False)
        return self

    def __call__(self, *inputs):
        with torch.autocast("cpu", torch.bfloat16, enabled=self.autocast):
            return super().__call__(*inputs)


def for_sampling(model, implementation):
    """On a GPU the weights are cast, as diffusers' pipelines do. On a CPU autocast is usual."""
    network = Peer(model).to(DEVICE).eval()
    network.unet.to(torch.bfloat16 if GPU else torch.float32)
    return network.run_as(implementation, freezing=True)


def flops_per_slice(model):
    """Of the plain model's forward pass. Rates use this for ours too, which does less."""
    peer = Peer(model).to("meta")
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        images = torch.empty(1, 1 + model.coding.plane_count, *model.config.canvas)
        treatment = torch.empty(1, model.code_size)
        peer(images[:, :1], torch.zeros(1, dtype=torch.int64), images[:, 1:], treatment)
    return counter.get_total_flops()


@torch.no_grad()
def sample(peer, x, conditions, treatment, steps, solver="ddim"):
    """DDIM's `steps` must divide 1000, or this scheduler steps to the wrong timestep."""
    scheduler = ddim_scheduler()
    if solver == "dpmpp":
        scheduler = DPMSolverMultistepScheduler.from_config(scheduler.config)
    scheduler.set_timesteps(steps)
    treatment = treatment.repeat_interleave(len(x) // len(treatment), 0)
    batched = scheduler.timesteps.to(x.device)[:, None].repeat(1, len(x))
    for timestep, timesteps in zip(scheduler.timesteps, batched, strict=True):
        torch.compiler.cudagraph_mark_step_begin()
        velocity = peer(x, timesteps.clone(), conditions, treatment)
        x = scheduler.step(velocity.to(x.dtype), timestep, x).prev_sample
    return x


def loss(network, clean, noise, timesteps, conditions, treatment, weights):
    """Takes a peer or a Forecaster."""
    noisy, velocity = diffuse(clean, noise, network.levels[timesteps])
    with mixed_precision(clean.device):
        prediction = network(noisy, timesteps, conditions, treatment)
    return roi_loss_reference(prediction, velocity, weights)


def training_step(peer, inputs):
    """Gets its batch ready-made, while ours also gathers, augments and encodes the doses."""
    weights = list(peer.parameters())
    average = [weight.detach().clone() for weight in weights]
    optimiser = torch.optim.AdamW(weights, 1e-4, fused=True)

    def step():
        torch.compiler.cudagraph_mark_step_begin()
        loss(peer, *inputs).backward()
        optimiser.step()
        optimiser.zero_grad()
        with torch.no_grad():
            torch._foreach_lerp_(average, weights, 0.001)

    return step
