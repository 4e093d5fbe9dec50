"""The peer's U-Net exported to ONNX, and run by two CPU runtimes with PyTorch's thread count."""

import os
import sys
import tempfile
from pathlib import Path

import torch


def onnx_runtime(path):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [entry.name for entry in session.get_inputs()]
    return lambda arrays: session.run(None, dict(zip(names, arrays, strict=True)))[0]


def open_vino(path):
    sys.modules["openvino_telemetry"] = None  # Without that package it reports no usage.
    import openvino

    settings = {
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_HYPER_THREADING": True,  # Otherwise it may take fewer threads than it is given.
    }
    compiled = openvino.Core().compile_model(path, "CPU", settings)
    assert compiled.get_property("INFERENCE_NUM_THREADS") == torch.get_num_threads()
    return lambda arrays: compiled(arrays, share_inputs=True)[0]


RUNTIMES = {"ONNX Runtime": onnx_runtime, "OpenVINO": open_vino}


def exported(network, runtime, slices):
    """A function called like `network`, for batches of `slices`."""
    config = network.config
    planes = network.unet.conv_in.in_channels // config.unet.patch**2 - 1
    example = (
        torch.zeros(slices, 1, *config.canvas),
        torch.zeros(slices, dtype=torch.int64),
        torch.zeros(slices, planes, *config.canvas),
        torch.zeros(slices, network.code_size),
    )
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "unet.onnx"))
        torch.onnx.export(network.eval(), example, path, external_data=False, verbose=False)
        run = RUNTIMES[runtime](path)
    return lambda *tensors: torch.from_numpy(run([tensor.numpy() for tensor in tensors]))
