"""The CPU's quantisers give the bytes of a separate statement in Python.

A kernel test holds CUDA to the CPU's bytes, and another holds the KV cache to the same MXFP8.
"""

import ctypes
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

from tests.support.quantisers import (
    RUN_BYTES,
    RUN_VALUES,
    fp8_weights,
    mxfp8,
    nvfp4_global_scale,
    nvfp4_terms,
    nvfp4_weights,
)

ROOT = Path(__file__).resolve().parent.parent
SOURCES = [
    "kernels/rowwise/quantise_cpu.c",
    "kernels/device/small_floats.c",
    "kernels/gemm/matrix.c",
    "kernels/gemm/exl3/exl3_cpu.c",
    "worker/weights/quantising_source.c",
    "base/status.c",
    "tests/support/dense_quantiser.c",
]
F32, MXFP8, NVFP4_PAIR = 0, 4, 5  # These are from enum dtype.
DENSE_FP8, DENSE_NVFP4 = 1, 2  # These are from enum dense_format.


class Arguments(ctypes.Structure):
    _fields_ = [(name, ctypes.c_void_p) for name in ("input", "row_map", "output")] + [
        (name, ctypes.c_int32)
        for name in ("rows", "runs", "input_stride", "input_type", "output_type")
    ]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """No route of the server shows these bytes, so the tests call the quantisers themselves."""
    if not (ROOT / SOURCES[0]).exists() or not shutil.which("gcc"):
        pytest.skip("this needs the kernels' sources and a compiler")
    file = tmp_path_factory.mktemp("quantisers") / "quantisers.so"
    flags = ["-std=c17", "-D_GNU_SOURCE", "-O2", "-ffp-contract=off", "-shared", "-fPIC"]
    subprocess.run(["gcc", *flags, "-I.", *SOURCES, "-o", file], cwd=ROOT, check=True)
    return ctypes.CDLL(file)


@pytest.fixture(scope="module")
def quantise(library):
    kernel = library.quantise_cpu

    def call(rows, input_type, output_type):
        runs = rows.shape[1] // (RUN_VALUES if input_type == F32 else RUN_BYTES)
        output = torch.full((len(rows), runs * RUN_BYTES), 0xFF, dtype=torch.uint8)
        sizes = len(rows), runs, rows.stride(0), input_type, output_type
        kernel(None, ctypes.byref(Arguments(rows.data_ptr(), None, output.data_ptr(), *sizes)))
        return output

    return call


def hostile_rows():
    normal = torch.randn(200, 4 * RUN_VALUES, generator=torch.Generator().manual_seed(1))
    every_size = normal * torch.logspace(-42, 7, len(normal))[:, None]
    outliers, tiny_groups, zeros = normal.clone(), normal.clone(), normal.clone()
    outliers[:, 5::97] = 1e4
    tiny_groups[:, 32:96] *= torch.logspace(-12, -1, len(normal))[:, None]
    zeros[:, 16:272] *= 0
    # With few bits, many values lie halfway between two codes, or just fill a scale's range.
    ties = (normal * 8).round() / 8
    ties[::2, ::16], ties[1::2, ::16] = 6, 7
    edges = normal.clone()
    edges[:, 0] = torch.tensor([448.0, 2688.0]).repeat(len(normal) // 2)
    edges[100:, 0] = edges[100:, 0].nextafter(torch.tensor(1e9))
    return torch.cat([normal, every_size, outliers, tiny_groups, zeros, ties, edges])


@pytest.mark.parametrize(("kind", "stated"), [(MXFP8, mxfp8), (NVFP4_PAIR, nvfp4_terms)])
def test_a_quantiser_gives_the_stated_bytes(quantise, kind, stated):
    rows = hostile_rows()
    assert torch.equal(quantise(rows, F32, kind), stated(rows)[0])


def test_two_nvfp4_terms_are_quantised_again_as_their_values_are(quantise):
    runs, values = nvfp4_terms(hostile_rows())
    again, stated = quantise(runs, NVFP4_PAIR, MXFP8), mxfp8(values)[0]
    assert torch.equal(again, stated)


@pytest.mark.parametrize("dense", [DENSE_FP8, DENSE_NVFP4], ids=["fp8", "nvfp4"])
@pytest.mark.parametrize("limit", [1e4, 8], ids=["outliers", "clipped"])
def test_dense_gives_a_shard_the_stated_bytes(library, dense, limit):
    """The largest weight lies outside the shard. Without outliers, fewer NVFP4 scales underflow."""
    matrix, first_row = hostile_rows().clamp(-limit, limit), 8
    matrix[0, 0] = 1.3125 * limit
    shard = matrix[first_row:]
    global_scale = nvfp4_global_scale(matrix) if dense == DENSE_NVFP4 else 1
    stated, _ = nvfp4_weights(shard, global_scale) if dense == DENSE_NVFP4 else fp8_weights(shard)

    actual = torch.full_like(stated, 0xFF)
    weights, output = (ctypes.c_void_p(tensor.data_ptr()) for tensor in (matrix, actual))
    library.quantise_dense.restype = ctypes.c_float
    assert library.quantise_dense(dense, weights, *matrix.shape, first_row, output) == global_scale
    assert torch.equal(actual, stated)
