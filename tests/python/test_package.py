from importlib.metadata import version
from pathlib import Path

import pytest

import tilery as ty
from support import run_python

EXAMPLES = sorted((Path(__file__).parents[2] / "examples/python").glob("*.py"))

LOADED = """
import sys
import tilery
assert not {"cuda.pathfinder", "cupy", "jax", "numpy", "rich", "torch", "typer"} & set(sys.modules)
maps = open("/proc/self/maps").read()
assert "libcuda.so" not in maps and "libnvrtc" not in maps

import numpy
tilery.gemm(numpy.eye(2), numpy.eye(2), out_dtype=numpy.float32)
import tilery._cli
assert not {"cupy", "jax", "torch"} & set(sys.modules)
"""


def test_nothing_is_loaded_before_it_is_needed():
    run_python("-c", LOADED)


def test_the_library_and_the_package_have_one_version():
    assert ty.__version__ == version("tilery")


def test_the_public_surface():
    public = {name for name in vars(ty) if not name.startswith("_")}
    assert public == set(ty.__all__) == {"Error", "InvalidArgument", "OutOfMemory", "Unavailable", "gemm"}


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_examples(example):
    assert "passed" in run_python(example)
