"""The peer's U-Net exported to ONNX, and run by two CPU runtimes with PyTorch's thread count."""

import functools
import os
import sys
import tempfile
from pathlib import Path

import torch

from bench.support.inputs import sampling_inputs
from bench.support.peer import Peer

CALIBRATION_BATCHES = 4


def onnx_runtime(path, examples):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [entry.name for entry in session.get_inputs()]
    return lambda arrays: session.run(None, dict(zip(names, arrays, strict=True)))[0]


def open_vino(path, examples, precision=None):
    """Left to itself, it picks bfloat16 on a processor that has it."""
    sys.modules["openvino_telemetry"] = None  # Without that package it reports no usage.
    import openvino

    settings = {
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_HYPER_THREADING": True,  # Otherwise it may take fewer threads than it is given.
    }
    model = openvino.Core().read_model(path)
    if precision == "int8":
        import nncf

        model = nncf.quantize(model, nncf.Dataset(examples), subset_size=len(examples))
    elif precision:
        settings["INFERENCE_PRECISION_HINT"] = precision
    compiled = openvino.Core().compile_model(model, "CPU", settings)
    assert compiled.get_property("INFERENCE_NUM_THREADS") == torch.get_num_threads()
    return lambda arrays: compiled(arrays, share_inputs=True)[0]


EIGHT_BITS = "OpenVINO, 8 bits"
RUNTIMES = {
    "ONNX Runtime": onnx_runtime,
    "OpenVINO as installed": open_vino,
    "OpenVINO, float32": functools.partial(open_vino, precision="f32"),
    EIGHT_BITS: functools.partial(open_vino, precision="int8"),
}


@functools.lru_cache(1)
def _export(model, slices):
    """A folder that holds the ONNX file, and inputs from all along the schedule."""
    noisy, conditions, code = sampling_inputs(model, CALIBRATION_BATCHES * slices, 1)
    timesteps = torch.linspace(999, 0, len(noisy)).long()
    parts = (tensor.split(slices) for tensor in (noisy, timesteps, conditions, code))
    examples, folder = list(zip(*parts, strict=True)), tempfile.TemporaryDirectory()
    path = Path(folder.name, "unet.onnx")
    torch.onnx.export(Peer(model).eval(), examples[0], path, external_data=False, verbose=False)
    return folder, [[tensor.numpy() for tensor in example] for example in examples]


def exported(model, runtime, slices):
    """A function called like a `Peer` of `model`, for batches of `slices`."""
    folder, examples = _export(model, slices)
    run = RUNTIMES[runtime](str(Path(folder.name, "unet.onnx")), examples)
    return lambda *tensors: torch.from_numpy(run([tensor.numpy() for tensor in tensors]))
