"""Inputs whose products are exact, so that most tests compare with == and need no tolerance."""

import csv
import os
import subprocess
import sys

import pytest
import torch

torch.manual_seed(0)

_GPU = pytest.param("cuda", marks=pytest.mark.gpu)
ON_CPU_AND_GPU = pytest.mark.parametrize("target", ["cpu", _GPU], indirect=True)
ON_KERNELS = pytest.mark.parametrize("target", ["emu:sm_90a", _GPU], indirect=True)


def integers(*shape, device="cpu", dtype=torch.bfloat16):
    return torch.randint(-3, 4, shape, device=device, dtype=dtype)


def product(a, b, dtype=None):
    return (a.double() @ b.double()).to(dtype or a.dtype)


def assert_same(got, expected):
    """The same shape, type, device and values."""
    torch.testing.assert_close(got, expected, rtol=0, atol=0, equal_nan=True)


def compile_for(device, function, **options):
    """Inductor takes long on the CPU, where it also leaves more operations as they are."""
    return torch.compile(function, fullgraph=True, backend="inductor" if device == "cuda" else "aot_eager", **options)


def read_csv(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def run_python(*arguments, **environment):
    """The standard output of a fresh interpreter, which must succeed."""
    child = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, **{name: str(value) for name, value in environment.items()}},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert child.returncode == 0, child.stdout + child.stderr
    return child.stdout
