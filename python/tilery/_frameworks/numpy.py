from typing import Any

import numpy as np

from tilery._core import View
from tilery._errors import Unavailable
from tilery._frameworks.base import LONG_DTYPE_NAMES, Framework, element_type, refusal


def numpy_dtype(dtype: str) -> Any:
    if dtype != "bf16":
        return np.dtype(LONG_DTYPE_NAMES[dtype])
    try:
        import ml_dtypes
    except ImportError as error:
        raise Unavailable("gemm: NumPy has no bf16 of its own. Run `pip install ml_dtypes`.") from error
    return np.dtype(ml_dtypes.bfloat16)


def _is_addressable(array: Any) -> bool:
    return bool(array.dtype.isnative and array.flags.aligned)


class NumPy(Framework):
    def check_type(self, array_type: type, name: str) -> None:
        if issubclass(array_type, np.ma.MaskedArray):
            raise refusal(name, "is a masked array, whose mask would be ignored", "Call .filled() on it")

    def view(self, array: Any, name: str) -> View:
        array = np.asarray(array)
        if not _is_addressable(array):
            array = array.astype(array.dtype.newbyteorder("="))
        return self.view_output(array, name)

    def view_output(self, array: Any, name: str) -> View:
        if isinstance(array, np.generic):
            raise refusal(name, "is a NumPy scalar, which cannot be written", "Pass an array of shape ()")
        dtype = element_type(array.dtype.name, name)
        if not _is_addressable(array):
            raise refusal(name, "has unaligned or byte-swapped elements", "Pass an array from numpy.empty")
        address, read_only = array.__array_interface__["data"]
        strides = [stride_bytes // array.itemsize for stride_bytes in array.strides]
        return View.of_memory(array, address, dtype, array.shape, strides, None, not read_only)

    def empty(self, like: Any, shape: list[int], dtype: str) -> Any:
        return np.empty(shape, numpy_dtype(dtype))


framework = NumPy()
