from importlib.metadata import version
from pathlib import Path

import pytest

import tilery as ty
from support import run_python

FOR_TORCHRUN = "parallel_layers.py"  # test_distributed.py runs it.
EXAMPLES = sorted(
    path for path in (Path(__file__).parents[2] / "examples/python").glob("*.py") if path.name != FOR_TORCHRUN
)
ALSO_PRINTED = {"find_a_race.py": "a fault of kind 'race'"}

LOADED = """
import sys
import tilery
import tilery.flash_attn
import tilery.flash_attn_3
assert not {"cuda.pathfinder", "cupy", "jax", "numpy", "rich", "safetensors", "torch", "typer"} & set(sys.modules)
maps = open("/proc/self/maps").read()
assert "libcuda.so" not in maps and "libnvrtc" not in maps

import numpy
tilery.gemm(numpy.eye(2), numpy.eye(2), out_dtype=numpy.float32)
import tilery._cli
assert not {"cupy", "jax", "matplotlib", "torch"} & set(sys.modules)
"""


def test_nothing_is_loaded_before_it_is_needed():
    run_python("-c", LOADED)


def test_the_library_and_the_package_have_one_version():
    assert ty.__version__ == version("tilery")


def test_the_public_surface():
    on_demand = {"deep_gemm", "distributed", "flash_attn", "flash_attn_3", "functional", "nn", "ops", "transformers"}
    public = {name for name in vars(ty) if not name.startswith("_")} - on_demand
    errors = {"Error", "InvalidArgument", "KernelFault", "OutOfMemory", "Unavailable"}
    functions = {"convert_scales", "dequantize", "emulate", "gemm", "load_tuning", "load_weight", "prepare", "quantize"}
    functions |= {"accelerate", "attention", "grouped_gemm", "merge_attention", "moe", "sparsify", "warmup"}
    classes = {"Format", "Planar", "Prepared", "Quantized", "Sparse", "TensorMap"}
    assert public == set(ty.__all__) == {*errors, *functions, *classes}


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_examples(example):
    printed = run_python(example)
    assert "passed" in printed
    assert ALSO_PRINTED.get(example.name, "") in printed
