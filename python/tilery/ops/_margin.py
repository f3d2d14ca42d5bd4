"""Imported only when it is needed, since marking a function as constant loads all of Dynamo."""

import torch

from tilery._core import sm_limit_for_margin
from tilery._frameworks.outline import Outline


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def sm_limit_on(function: str, gpu: int | None, margin: int) -> int | None:
    return sm_limit_for_margin(function, Outline((), "uint8", gpu=gpu), margin)
