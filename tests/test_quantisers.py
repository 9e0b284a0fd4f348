"""The CPU's quantisers give the bytes of a separate statement in Python.

A kernel test holds CUDA to the CPU's bytes, and another holds the KV cache to the same MXFP8.
"""

import ctypes
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

from tests.support.quantisers import RUN_BYTES, RUN_VALUES, mxfp8, nvfp4_terms

ROOT = Path(__file__).resolve().parent.parent
SOURCES = [ROOT / "kernels/rowwise/quantise_cpu.c", ROOT / "kernels/device/small_floats.c"]
F32, MXFP8, NVFP4_PAIR = 0, 4, 5  # These are from enum dtype.


class Arguments(ctypes.Structure):
    _fields_ = [(name, ctypes.c_void_p) for name in ("input", "row_map", "output")] + [
        (name, ctypes.c_int32)
        for name in ("rows", "runs", "input_stride", "input_type", "output_type")
    ]


@pytest.fixture(scope="module")
def quantise(tmp_path_factory):
    """No route of the server shows these bytes, so the test calls the kernel itself."""
    if not SOURCES[0].exists() or not shutil.which("gcc"):
        pytest.skip("this needs the kernels' sources and a compiler")
    library = tmp_path_factory.mktemp("quantise") / "quantise.so"
    flags = ["-std=c17", "-D_GNU_SOURCE", "-O2", "-ffp-contract=off", "-shared", "-fPIC"]
    subprocess.run(["gcc", *flags, "-I", ROOT, *SOURCES, "-o", library], check=True)
    kernel = ctypes.CDLL(library).quantise_cpu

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
