from typing import Any

import cupy

from tilery._core import View
from tilery._frameworks.base import Framework, element_type, refusal
from tilery._frameworks.numpy import numpy_dtype


class CuPy(Framework):
    def view(self, array: Any, name: str) -> View:
        dtype = element_type(array.dtype.name, name)
        if not array.dtype.isnative or any(stride_bytes % array.itemsize for stride_bytes in array.strides):
            raise refusal(name, "has unaligned or byte-swapped elements", "Copy it into an array from cupy.empty")
        strides = [stride_bytes // array.itemsize for stride_bytes in array.strides]
        return View.of_memory(array, array.data.ptr, dtype, array.shape, strides, array.device.id, True)

    def view_output(self, array: Any, name: str) -> View:
        return self.view(array, name)

    def empty(self, like: Any, shape: list[int], dtype: str) -> Any:
        with cupy.cuda.Device(like.device.id):
            return cupy.empty(tuple(shape), numpy_dtype(dtype))

    def stream(self, array: Any) -> int:
        return int(cupy.cuda.get_current_stream(array.device.id).ptr)

    def drain(self, array: Any) -> None:
        with cupy.cuda.Device(array.device.id):
            cupy.cuda.get_current_stream().synchronize()


framework = CuPy()
