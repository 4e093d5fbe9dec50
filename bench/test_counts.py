"""Launches, bytes and FLOPs of one GPU step at the paper's size, counted on the meta device.

A launch is a Triton kernel or a PyTorch op that is not a view, so an op that runs as several
kernels counts once, except a convolution with a bias, which counts twice. Bytes are the sizes of
each launch's inputs and outputs. Both models run in 16 bits throughout.
"""

import pytest
import torch
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry

from bench.support import peer
from bench.support.harness import OURS
from bench.support.inputs import training_batch
from tcd_fast.forecast.sampler import Step
from tcd_fast.forecast.tuning import methods_for
from tcd_fast.model.config import PAPER
from tcd_fast.model.convolutions import WINOGRAD, Conv
from tcd_fast.model.one_year import OneYearModel
from tcd_kernels import use_backend
from tests.support.diffusers_unet import ddim_scheduler
from tests.support.launches import Launching

TRANSFORMED = f"{OURS}, Winograd wherever it can"
aten = torch.ops.aten
FREE = {aten._unsafe_view, aten.empty_like, aten.new_empty, aten.empty}


def on_device(*trees):
    return [leaf for leaf in tree_leaves(trees) if isinstance(leaf, torch.Tensor) and leaf.is_meta]


class Counting(Launching):
    def __init__(self):
        super().__init__(lambda kernel, grid, args, kwargs: self.add(args))
        self.launches = self.moved = self.flops = 0

    def add(self, *arguments):
        self.launches += 1
        self.moved += sum(tensor.nbytes for tensor in on_device(arguments))

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = super().__torch_dispatch__(op, types, args, kwargs)
        kind = aten.addmm if op is aten.addmm_.default else op.overloadpacket
        if op.namespace == "aten" and on_device(result) and not op.is_view and kind not in FREE:
            self.add(args, result)
        if kind is aten.convolution and args[2] is not None:
            self.add(result, result)
        if kind is aten.convolution and args[1].stride(1) == 1 and args[1].shape[2] > 1:
            result = result.contiguous(memory_format=torch.channels_last)  # As cuDNN returns it.
        if kind is aten.convolution_backward and args[2].stride(1) == 1 and args[2].shape[2] > 1:
            result = tuple(
                x if x is None or x.ndim < 4 else x.contiguous(memory_format=torch.channels_last)
                for x in result
            )
        if kind in flop_registry:
            self.flops += flop_registry[kind](*args, **kwargs or {}, out_val=result)
        return result


@pytest.mark.parametrize(
    ("training", "implementation"),
    [(False, OURS), (False, TRANSFORMED), (False, peer.EAGER), (True, OURS), (True, peer.EAGER)],
)
def test_counts(results, training, implementation):
    model = OneYearModel(PAPER)
    network = model.place("meta") if implementation != peer.EAGER else peer.Peer(model).to("meta")
    inputs = training_batch(model, 16 if training else 14, "meta")
    x, _, timesteps, conditions, treatment, _ = inputs
    if implementation == peer.EAGER:
        network.unet.bfloat16()
    elif training:
        for layer in network.unet.modules():
            if isinstance(layer, torch.nn.Conv2d):
                layer.bfloat16()
    else:
        for layer in (each for each in network.unet.modules() if isinstance(each, Conv)):
            transformed = implementation == TRANSFORMED and WINOGRAD in methods_for(layer, x.device)
            with use_backend("triton"):
                layer.freeze(torch.float16, WINOGRAD if transformed else None)
        step = Step(network, x, conditions, 1)
    scheduler, kept = ddim_scheduler(), {}
    scheduler.set_timesteps(250)

    def keep(tensor):
        kept[tensor.untyped_storage()._cdata] = tensor
        return tensor

    hooks = torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor)
    with use_backend("triton"), torch.set_grad_enabled(training), hooks, Counting() as counts:
        if training:
            peer.loss(network, *inputs).backward()
        elif implementation != peer.EAGER:
            step()
        else:
            scheduler.step(network(x, timesteps, conditions, treatment).float(), 499, x)

    slices = len(x) * (3 if training else 1)
    plain = {OURS: 244e9, TRANSFORMED: 75e9, peer.EAGER: 268e9}[implementation]
    assert counts.flops / slices == pytest.approx(plain, rel=0.03)
    work = "Both training passes, batch 16" if training else "Sampling step, 14 slices"
    results.counts[f"{work}: {implementation}"] = {
        "Launches": counts.launches,
        "GB moved": counts.moved / 1e9,
        "TFLOP": counts.flops / 1e12,
        "GB kept for backward": sum(t.untyped_storage().nbytes() for t in kept.values()) / 1e9,
    }
    results.save()
