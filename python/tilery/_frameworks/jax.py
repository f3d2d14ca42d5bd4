from typing import Any

import jax
import numpy as np

from tilery._core import View
from tilery._frameworks.base import Framework, Memory, element_type, refusal
from tilery._frameworks.numpy import NumPy, numpy_dtype


def _require_one_buffer(array: Any, subject: str) -> None:
    if isinstance(array, jax.core.Tracer):
        raise refusal(subject, "is being traced by JAX", "Make the call outside jit, grad and vmap")
    if array.is_deleted():
        raise refusal(subject, "has been deleted or donated", "Pass a live array")
    if len(array.devices()) != 1:
        raise refusal(subject, "is spread over several devices", "Move it to one with jax.device_put")


class Jax(Framework):
    def view(self, array: Any, subject: str) -> View:
        _require_one_buffer(array, subject)
        element_type(array.dtype.name, subject)
        view = View.of_capsule(array.block_until_ready().__dlpack__())
        if view is None:
            raise refusal(subject, f"is on {array.device}, but must be on the CPU or an NVIDIA GPU", "Move it to one")
        return view

    def view_output(self, array: Any, subject: str) -> View:
        raise refusal(subject, "is a JAX array, which is immutable", "Leave it unset and use the result")

    def memory(self, array: Any, subject: str) -> Memory:
        _require_one_buffer(array, subject)
        if next(iter(array.devices())).platform != "cpu":
            raise refusal(subject, f"is on {array.device}, but must be on the CPU", "Call numpy.asarray on it")
        return NumPy().memory(np.asarray(array), subject)._replace(writable=False)

    def empty(self, like: Any, shape: list[int], dtype: str) -> Any:
        if dtype == "fp64" and not jax.config.jax_enable_x64:
            raise refusal("The result", "is fp64, which JAX would narrow to fp32", "Turn on jax_enable_x64")
        # Nobody else has seen this array yet, so it can still be written. JAX's allocation may fail late.
        return jax.block_until_ready(jax.numpy.zeros(shape, numpy_dtype(dtype), device=next(iter(like.devices()))))

    def empty_in_order(self, like: Any, shape: list[int], dtype: str, order: list[int]) -> Any:
        return self.empty(like, shape, dtype)


framework = Jax()
