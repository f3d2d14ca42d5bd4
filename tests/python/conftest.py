import os
import re
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from hypothesis import settings

from tilery import Error, _cli, _core, emulate
from tilery._bench.results import Result
from tilery._cli import bench

# Otherwise JAX takes most of the GPU's memory for itself.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")

HOPPER = "sm_90a"
GPUS = _core.machine_info().gpus
ONLY_FOR_NEWER_GPUS = re.compile(r"is sm_\d+, (and|but) |the portable kernel has")


def pytest_addoption(parser):
    parser.addoption("--emulate", default=HOPPER, metavar="ARCH", help=f"What takes the place of emu:{HOPPER}.")


def pytest_collection_modifyitems(items):
    for item in items:
        if not item.get_closest_marker("gpu"):
            continue
        if not (GPUS and GPUS[0].has_kernels):
            item.add_marker(pytest.mark.skip(reason="needs a GPU"))
        elif not (GPUS[0].is_hopper or "device" in item.fixturenames):
            item.add_marker(pytest.mark.skip(reason="needs an sm_90 GPU"))


def stands_in_for_hopper(item):
    target = item.callspec.params.get("target") if hasattr(item, "callspec") else None
    if target == "cuda":
        return not GPUS[0].is_hopper
    return target == f"emu:{HOPPER}" and item.config.getoption("emulate") != HOPPER


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """A test that is written for Hopper may ask for what another GPU lacks."""
    try:
        return (yield)
    except (Error, AssertionError) as error:
        refusal = error if isinstance(error, Error) else error.__context__  # `raises` expected another message.
        if stands_in_for_hopper(item) and isinstance(refusal, Error) and ONLY_FOR_NEWER_GPUS.search(str(refusal)):
            pytest.skip(str(refusal))
        raise


@pytest.fixture(scope="session", params=["cpu", f"emu:{HOPPER}", pytest.param("cuda", marks=pytest.mark.gpu)])
def target(request):
    """What runs a call, as `--device` spells it."""
    return request.param.replace(HOPPER, request.config.getoption("emulate"))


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
def machine_with(monkeypatch):
    def pretend(*gpus):
        real = _core.machine_info()
        fields = {name: getattr(real, name) for name in dir(real) if not name.startswith("_")}
        described = [_core.describe_target(gpu) if isinstance(gpu, str) else gpu for gpu in gpus]
        monkeypatch.setattr(_core, "machine_info", lambda: SimpleNamespace(**{**fields, "gpus": described}))

    return pretend


@pytest.fixture
def asked(monkeypatch):
    """The names of the kernels, which are not compiled."""
    names = []
    monkeypatch.setattr(_core, "precompile", lambda source, gpu: names.append(source.name) is None)
    return names
