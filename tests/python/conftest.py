import os
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from hypothesis import settings

from tilery import _cli, _core, emulate
from tilery._bench.results import Result
from tilery._cli import bench

# Otherwise JAX takes most of the GPU's memory for itself.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")

HOPPER = 90


def pytest_collection_modifyitems(items):
    gpus = _core.machine_info().gpus
    if not gpus or gpus[0].capability != HOPPER:
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="needs an sm_90 GPU"))


@pytest.fixture(scope="session", params=["cpu", "emu:sm_90a", pytest.param("cuda", marks=pytest.mark.gpu)])
def target(request):
    """What runs a call, as `--device` spells it."""
    return request.param


@pytest.fixture(scope="session")
def device(target):
    """Where the target's tensors live."""
    return "cuda" if target == "cuda" else "cpu"


@pytest.fixture(autouse=True)
def emulation(request):
    """Not a part of `device`, which Hypothesis needs to outlive each test."""
    target = request.getfixturevalue("target") if "device" in request.fixturenames else ""
    with emulate(target.removeprefix("emu:")) if target.startswith("emu:") else nullcontext():
        yield


@pytest.fixture
def tilery(capsys):
    """Runs the command line in this process."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            _cli.main([str(argument) for argument in arguments])
        return SimpleNamespace(code=stop.value.code, **capsys.readouterr()._asdict())

    return run


@pytest.fixture
def file_of(tmp_path):
    def write(text):
        (tmp_path / "shapes.csv").write_text(text, encoding="utf-8")
        return tmp_path / "shapes.csv"

    return write


@pytest.fixture
def made_up_times(monkeypatch):
    def measure(shape, choices, variant):
        return Result(shape, {"tilery": 10.0, **dict.fromkeys(shape.peers(variant), 12.0)}, "fake", variant=variant)

    fake = SimpleNamespace(setup=lambda: {"gpu": "Fake"}, measure=measure)
    monkeypatch.setattr(bench, "_load_suite", lambda module="gemm": fake)


@pytest.fixture
def asked(monkeypatch):
    """The names of the kernels, which are not compiled."""
    names = []
    monkeypatch.setattr(_core, "precompile", lambda source: names.append(source.name) is None)
    return names
