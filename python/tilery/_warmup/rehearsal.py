from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from tilery import _core
from tilery._threads import in_parallel


def _gpu_of(device: Any) -> int | None:
    return int(device.index) if device.type == "cuda" else None


def runs_kernels(device: Any) -> bool:
    return _core.runs_kernels(_gpu_of(device))


class Part(NamedTuple):
    """Calls whose tensors are all on one device."""

    device: Any
    calls: Callable[[], object]

    def kernels(self) -> list[_core.KernelSource]:
        """The calls are planned, but nothing is compiled or launched."""
        return _core.rehearse(_gpu_of(self.device), self.calls)


def load_kernels(parts: Iterable[Part]) -> set[str]:
    wanted = {(part.device, source.name): source for part in parts for source in part.kernels()}
    loaders = {device: _core.DeviceLoader(_gpu_of(device)) for device, _ in wanted}
    list(in_parallel(lambda key: loaders[key[0]].load(wanted[key]), wanted))
    return {name for _, name in wanted}
