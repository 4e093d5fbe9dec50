"""Compiles the GPU's peers in other processes, which leave their work in Inductor's cache.

Each takes minutes, nearly all of it on the host. They are paused while anything is timed.
"""

import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil
import torch

from bench.support import peer
from bench.support.harness import DEVICE
from bench.support.inputs import sampling_inputs, training_batch
from tcd_fast.evaluation.doctor import random_model
from tcd_fast.model.config import PAPER

running = {}


def start():
    for work in ("sampling", "training"):
        running[work] = subprocess.Popen(
            [sys.executable, "-m", __name__, work],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )


def wait_for(work):
    """If that process has failed, the benchmark compiles for itself and shows the error."""
    if work in running:
        running.pop(work).wait()


@contextmanager
def paused():
    _tell_all(psutil.Process.suspend)
    try:
        yield
    finally:
        _tell_all(psutil.Process.resume)


def stop():
    _tell_all(psutil.Process.kill)


def _tell_all(action):
    for parent in (psutil.Process(each.pid) for each in running.values() if each.poll() is None):
        for process in (parent, *parent.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                action(process)


if __name__ == "__main__":
    torch.backends.cudnn.benchmark = True
    model = random_model(PAPER)
    if sys.argv[1] == "sampling":
        network = peer.for_sampling(model, peer.COMPILED)
        peer.sample(network, *sampling_inputs(model, 1, 14), 1)
    else:
        network = peer.Peer(model).to(DEVICE).run_as(peer.COMPILED)
        peer.loss(network, *training_batch(model, 16)).backward()
