"""When a GEMM may promise `constant_b`.

A kernel of PyTorch starts only once all before it have ended. A known decoder layer begins with those of its norm, and
writes no weight. So whatever an optimizer or a load wrote has arrived before any GEMM of that layer starts. Of a lone
linear layer nothing is known: the kernel just before it may be the optimizer's.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


class _State(threading.local):
    holds = False


_state = _State()


def is_promised() -> bool:
    # A compiler may put other kernels between those of a layer.
    return not torch.compiler.is_compiling() and _state.holds and not torch.is_grad_enabled()


@contextmanager
def promised() -> Iterator[None]:
    before, _state.holds = _state.holds, True
    try:
        yield
    finally:
        _state.holds = before


def runs_as_written(module: Any) -> bool:
    """Offloading and sharding bring a weight just before it is used, in a hook or a wrapper of `forward`."""
    if module is None:
        return True
    own_hooks = "fused_qkv" in module._modules
    return "forward" not in module.__dict__ and len(module._forward_pre_hooks) <= own_hooks


def _enter(layer: Any, arguments: Any) -> None:
    if not torch.compiler.is_compiling():
        _state.holds = all(map(runs_as_written, layer._modules.values()))


def _leave(layer: Any, arguments: Any, result: Any) -> None:
    if not torch.compiler.is_compiling():
        _state.holds = False


def promise_inside(layer: Any) -> None:
    if _enter not in layer._forward_pre_hooks.values():
        layer.register_forward_pre_hook(_enter)
        layer.register_forward_hook(_leave, always_call=True)
