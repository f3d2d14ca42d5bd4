from typing import Any

import jax

from tilery._core import View
from tilery._frameworks.base import Framework, element_type, refusal
from tilery._frameworks.numpy import numpy_dtype


class Jax(Framework):
    def view(self, array: Any, name: str) -> View:
        if isinstance(array, jax.core.Tracer):
            raise refusal(name, "is being traced by JAX", "Call gemm outside jit, grad and vmap")
        element_type(array.dtype.name, name)
        if array.is_deleted():
            raise refusal(name, "has been deleted or donated", "Pass a live array")
        if len(array.devices()) != 1:
            raise refusal(name, "is spread over several devices", "Move it to one with jax.device_put")
        view = View.of_capsule(array.block_until_ready().__dlpack__())
        if view is None:
            raise refusal(name, f"is on {array.device}, but must be on the CPU or an NVIDIA GPU", "Move it to one")
        return view

    def view_output(self, array: Any, name: str) -> View:
        raise refusal(name, "is a JAX array, which is immutable", f"Leave `{name}` unset and use the result")

    def empty(self, like: Any, shape: list[int], dtype: str) -> Any:
        if dtype == "fp64" and not jax.config.jax_enable_x64:
            raise refusal("out_dtype", "is fp64, which JAX would narrow to fp32", "Turn on jax_enable_x64")
        # Nobody else has seen this array yet, so it can still be written. JAX's allocation may fail late.
        return jax.block_until_ready(jax.numpy.zeros(shape, numpy_dtype(dtype), device=next(iter(like.devices()))))


framework = Jax()
