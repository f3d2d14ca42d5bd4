"""The ops. `NAME` returns the new tensors of the public function, and `NAME_` is for a call that also writes some."""

from collections.abc import Callable, Sequence
from inspect import signature
from sys import modules
from typing import Any

import torch
from torch._subclasses.functional_tensor import FunctionalTensorMode

from tilery._attention import attention, merge_attention
from tilery._core import call_directly
from tilery._gemm import gemm
from tilery._grouped import grouped_gemm
from tilery._moe import moe
from tilery._prepare import prepare
from tilery._quantize import convert_scales, dequantize, quantize
from tilery._sparsify import sparsify
from tilery.ops import _fakes, _gradients, _results
from tilery.ops._autograd import Rule, autograd_kernel
from tilery.ops._call import parse
from tilery.ops._no_backward import LIBRARY
from tilery.ops._views import functionalize, viewed

_ARGUMENTS = "Tensor[] tensors, Scalar[] numbers, str call"
# Where the binding takes them in another order than the public function does.
_LEADING_PARAMETERS = {"attention": ("q", "k", "v", "out", "out_dtype", "return_lse", "dropout")}
_UNTRACED: list[Any] = []  # Made late, since that loads Dynamo, and not by `functools.cache`, of which Dynamo warns.


def _tags(*names: str) -> list[Any]:
    return [getattr(torch.Tag, name) for name in names if hasattr(torch.Tag, name)]


def _untraced_call() -> Any:
    if not _UNTRACED:
        _UNTRACED.append(torch.compiler.disable(call_directly))
    return _UNTRACED[0]


class Op:
    """`reads_back` says that it may wait for the GPU. A call that writes still makes up to `new_when_writing`."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        result: Callable[[_results.Keywords, list[Any]], Any],
        shapes: Callable[[_results.Keywords], list[_fakes.Shape]] | None = None,
        backward: Rule | None = None,
        new_when_writing: int = 0,
        reads_back: bool = False,
    ) -> None:
        self.name = name
        self.function = function
        self.result = result
        self.shapes = shapes
        self.new_when_writing = new_when_writing
        parameters = signature(function).parameters
        leading = _LEADING_PARAMETERS.get(name, ())
        self.parameters = (*leading, *[key for key in parameters if key not in leading])
        self.optional = frozenset(key for key, parameter in parameters.items() if parameter.default is None)

        # The strides of the inputs decide those of attention's result, and which kernel runs.
        tags = _tags("pt2_compliant_tag", "needs_exact_strides", "cudagraph_unsafe" if reads_back else "")
        self.functional = self._register(name, f"({_ARGUMENTS}) -> Tensor[]", tags, self._run, self._fake)
        LIBRARY.impl(name, autograd_kernel(name, self.functional, backward), "Autograd")
        if "out" in parameters:
            # PyTorch cannot trace an op that writes and returns a list, so what is not new is returned empty.
            returns = ", ".join(["Tensor"] * new_when_writing)
            schema = f"({_ARGUMENTS}, Tensor(a!)[] written, SymInt[] views=[]) -> ({returns})"
            self.writing = self._register(f"{name}_", schema, tags, self._padded(self._run), self._padded(self._fake))
            torch.library.register_torch_dispatch(self.writing, FunctionalTensorMode, functionalize, lib=LIBRARY)

    @staticmethod
    def _register(name: str, schema: str, tags: list[Any], run: Any, fake: Any) -> Any:
        LIBRARY.define(name + schema, tags=tags)
        LIBRARY.impl(name, run, "CompositeExplicitAutograd")
        torch.library.register_fake(f"tilery::{name}", fake, lib=LIBRARY)
        return getattr(torch.ops.tilery, name).default

    def run_directly(self, keywords: _results.Keywords) -> Any:
        """After a graph break, Dynamo would take up the public function again, and send it back here for ever."""
        return (_untraced_call() if "torch._dynamo" in modules else call_directly)(self.function, keywords)

    def _run(self, tensors: list[Any], numbers: list[Any], call: str, written: Sequence[Any] = ()) -> list[Any]:
        result = self.run_directly(parse(call).keywords(tensors, numbers, written))
        if not written and isinstance(result, torch.Tensor):
            return [result]
        return _fakes.new_arrays(result, [*tensors, *written])

    def _fake(self, tensors: list[Any], numbers: list[Any], call: str, written: Sequence[Any] = ()) -> list[Any]:
        return _fakes.fake_results(self.name, self.function, self.shapes, parse(call), tensors, numbers, written)

    def _padded(self, run: Callable[..., list[Any]]) -> Callable[..., Any]:
        def padded(tensors: list[Any], numbers: list[Any], call: str, written: list[Any], views: Any = ()) -> Any:
            new = run(tensors, numbers, call, viewed(written, views))
            return (*new, *[written[0].new_empty(0) for _ in range(self.new_when_writing - len(new))]) or None

        return padded


OPS = {
    op.name: op
    for op in (
        Op("gemm", gemm, _results.gemm_result, _fakes.gemm_shapes, _gradients.of_gemm),
        Op("grouped_gemm", grouped_gemm, _results.grouped_result, _fakes.grouped_shapes, _gradients.of_grouped_gemm),
        Op("moe", moe, _results.plain_result, _fakes.shape_of_x),
        Op("attention", attention, _results.attention_result, _fakes.attention_shapes, new_when_writing=2),
        Op("merge_attention", merge_attention, _results.merged_result, _fakes.merged_shapes, new_when_writing=2),
        Op("quantize", quantize, _results.quantize_result, _fakes.quantize_shapes),
        Op("dequantize", dequantize, _results.plain_result, _fakes.shape_of_x),
        Op("convert_scales", convert_scales, _results.converted_result, _fakes.converted_shapes),
        Op("prepare", prepare, _results.prepare_result, reads_back=True),
        Op("unprepare", lambda weight: weight.unprepare(), _results.unprepare_result),
        Op("sparsify", sparsify, _results.sparsify_result, reads_back=True),
        Op("to_dense", lambda weight: weight.to_dense(), _results.dense_result),
    )
}
