import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")

COMMAND = [sys.executable, "-m", "tests.support.compile_kernels"]
MERGES = {"forward_merge", "backward_merge"}  # A few values a channel.
STORING = {"forward_apply", "backward_apply", "_gradient", "_update"}
STREAMING = STORING | {"add_and_measure", "backward_partials", "_partial_sums"}
TRANSFORMS = {"input_transform", "output_transform"}  # A thread takes two channels of a tile.
SAMPLING = {"add_and_measure", "forward_merge", "forward_apply", "_update"}
WIDE = {".v4.b32", ".v2.b64"}


@pytest.fixture(scope="module")
def compilations(tmp_path_factory):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    environment["TRITON_CACHE_DIR"] = str(tmp_path_factory.mktemp("triton"))
    return {
        target: subprocess.Popen(
            [*COMMAND, str(target)],
            cwd=Path(__file__).parents[2],
            stdout=subprocess.PIPE,
            env=environment,
        )
        for target in (80, 90)
    }


@pytest.mark.parametrize("target", [80, 90])
def test_no_spills_and_128_bit_accesses_at_the_papers_shapes(compilations, target):
    kernels = json.loads(compilations[target].communicate()[0])
    assert compilations[target].returncode == 0
    names = SAMPLING | TRANSFORMS | (STREAMING | MERGES if target == 80 else {"direct"})
    assert {kernel["name"] for kernel in kernels} == names
    for kernel in kernels:
        assert kernel["spilled"] == 0, kernel
        product = kernel["name"] == "direct"
        assert kernel["registers"] <= (255 if product else 128), kernel
        assert kernel["shared"] <= (227 if product else 48) * 1024, kernel
        if kernel["name"] in TRANSFORMS:
            assert ".b16" not in kernel["loads"] + kernel["stores"], kernel
        if kernel["name"] in STREAMING:
            assert WIDE & set(kernel["loads"]), kernel
            assert not {".b16", ".v2.b32"} & set(kernel["loads"]), kernel
        if kernel["name"] in STORING:
            assert set(kernel["stores"]) <= WIDE, kernel
