import os
from types import SimpleNamespace

import pytest
from hypothesis import settings

from tilery import _cli, _core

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


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def tilery(capsys):
    """Runs the command line in this process."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            _cli.main([str(argument) for argument in arguments])
        return SimpleNamespace(code=stop.value.code, **capsys.readouterr()._asdict())

    return run
