from typing import Any

import torch

from tilery._core import View
from tilery._frameworks.base import LONG_DTYPE_NAMES, Framework, element_type, refusal


class Torch(Framework):
    has_short_path = hasattr(torch.Tensor, "__dlpack_c_exchange_api__")

    def check_type(self, array_type: Any, name: str) -> None:
        if array_type.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            raise refusal(
                name,
                f"is a {array_type.__name__}, whose values need not be those in its memory",
                "Pass the plain tensor that it stands for",
            )

    def view(self, array: Any, name: str) -> View:
        return self.view_output(array.resolve_neg(), name)

    def view_output(self, array: Any, name: str) -> View:
        if array.is_nested:
            raise refusal(name, "is a nested tensor", "Pad it, or pass its parts one by one")
        if array.layout != torch.strided:
            raise refusal(name, f"has the layout {array.layout}, but must be dense", "Call .to_dense() on it")
        if not (array.is_cpu or (array.is_cuda and torch.version.cuda)):
            raise refusal(name, f"is on {array.device}, but must be on the CPU or an NVIDIA GPU", "Move it to one")
        if array.is_neg():
            raise refusal(name, "is a lazily negated view, which cannot be written", "Pass an ordinary tensor")
        dtype = element_type(str(array.dtype).removeprefix("torch."), name)
        try:
            address = array.data_ptr()
        except RuntimeError as error:
            raise refusal(name, "has no memory of its own", "Call gemm outside torch.func's transforms") from error
        return View.of_memory(array, address, dtype, array.shape, array.stride(), array.device.index, True)

    def empty(self, like: Any, shape: list[int], dtype: str) -> Any:
        return like.new_empty(shape, dtype=getattr(torch, LONG_DTYPE_NAMES[dtype]))

    def stream(self, array: Any) -> int:
        return int(torch.cuda.current_stream(array.device).cuda_stream)

    def drain(self, array: Any) -> None:
        torch.cuda.current_stream(array.device).synchronize()

    def mark_written(self, array: Any) -> None:
        # Autograd can then refuse a backward pass that saved the old contents.
        torch.autograd.graph.increment_version(array)


framework = Torch()
