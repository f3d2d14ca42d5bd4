"""Sees how a model of transformers calls the attention "tilery", and makes those calls at other lengths."""

import threading
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import torch
from transformers import PreTrainedModel
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from tilery import _core
from tilery._errors import InvalidArgument
from tilery._warmup.rehearsal import Part
from tilery.transformers._attention import attend
from tilery.transformers._mask import Mask

_NAME = "tilery"
_PACKING = ("cu_seq_lens_q", "cu_seq_lens_k")
_PLAIN = (bool, int, float, type(None))

_watching = threading.Lock()  # transformers has one table of functions for all threads.


def _resized(like: Any, *shape: int) -> Any:
    """Whether the last axis is dense picks the kernel, or a copy."""
    if like.stride(-1) == 1 or like.shape[-1] == 1:
        return like.new_empty(shape)
    return like.new_empty(*shape[:-2], shape[-1], shape[-2]).mT


class _Call(NamedTuple):
    """The arguments of `attend`."""

    module: Any
    tensors: tuple[Any, Any, Any]
    mask: Any
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]

    @property
    def is_causal(self) -> bool:
        """A general mask does not say, and may be a causal one at another time."""
        said = self.keywords.get("is_causal")
        is_causal = getattr(self.module, "is_causal", True) if said is None else said
        return bool(isinstance(self.mask, Mask) and (self.mask.causal or (self.mask.visible is not None and is_causal)))

    @property
    def key(self) -> tuple[Any, ...]:
        """Most layers call alike."""

        def summary(value: Any) -> Any:
            if isinstance(value, torch.Tensor):
                return value.shape, value.dtype, value.device, value.stride()[-1:]
            return value if isinstance(value, _PLAIN) else type(value)

        values = *self.tensors, self.mask, *self.arguments, *self.keywords.values()
        return type(self.module), self.is_causal, *self.keywords, *map(summary, values)

    def masks(self, shape: tuple[int, int, int, int]) -> Iterator[Any]:
        """With and without padding and earlier tokens, and packed."""
        batch, _, queries, keys = shape
        if isinstance(self.mask, torch.Tensor):
            yield _resized(self.mask, *shape)
            return
        if self.mask is None:
            yield None
        empty = self.tensors[0].new_empty
        mask = partial(Mask, shape, self.is_causal, self.mask and self.mask.window)
        all_lengths = (None, empty(batch, dtype=torch.int32)) if self.is_causal else (None,)
        for visible, lengths in product((None, empty(batch, 1, 1, keys, dtype=torch.bool)), all_lengths):
            yield mask(visible=visible, lengths=lengths)
        may_be_packed = self.is_causal or self.keywords.get(_PACKING[0]) is not None
        if may_be_packed and queries == keys and self.keywords.get("position_bias") is None:
            yield mask(boundaries=empty(batch + 1, dtype=torch.int32))

    def at_all_sizes(self, max_tokens: int) -> None:
        keywords = {name: value for name, value in self.keywords.items() if name not in _PACKING}
        for batch, queries, keys in _core.telling_attention_sizes(max_tokens):
            q, k, v = (
                _resized(like, batch, like.shape[1], length, like.shape[3])
                for like, length in zip(self.tensors, (queries, keys, keys), strict=True)
            )
            if (bias := self.keywords.get("position_bias")) is not None:
                keywords["position_bias"] = _resized(bias, 1, bias.shape[1], queries, keys)
            for mask in self.masks((batch, 1, queries, keys)):
                attend(self.module, q, k, v, mask, *self.arguments, **keywords)


def _outermost_models(module: Any) -> Iterator[Any]:
    if isinstance(module, PreTrainedModel):
        yield module
        return
    for child in module.children():
        yield from _outermost_models(child)


def _on_tokens(model: Any, tokens: int) -> Callable[[], Any]:
    if model.main_input_name != "input_ids":
        raise InvalidArgument(
            f"warmup: a {type(model).__name__} takes `{model.main_input_name}`, which cannot be made up. "
            "Pass the keywords of one call as `inputs`."
        )
    ids = torch.zeros(1, tokens, dtype=torch.long, device=model.get_input_embeddings().weight.device)
    return partial(model, input_ids=ids, **{"decoder_input_ids": ids} if model.config.is_encoder_decoder else {})


def example_passes(model: Any, max_tokens: int, inputs: Mapping[str, Any] | None) -> list[Callable[[], Any]]:
    """Between them, they reach the model's attention."""
    if inputs is not None:
        return [partial(model, **inputs)]
    return [_on_tokens(each, min(2, max_tokens)) for each in _outermost_models(model)]


def attention_parts(passes: list[Callable[[], Any]], max_tokens: int) -> list[Part]:
    """Runs the passes, with zeros for each result of attention, so that its kernels need not be compiled one by one."""
    calls: dict[tuple[Any, ...], _Call] = {}
    thread = threading.get_ident()

    def watch(module: Any, query: Any, key: Any, value: Any, attention_mask: Any, *rest: Any, **keywords: Any) -> Any:
        if threading.get_ident() != thread:
            return attend(module, query, key, value, attention_mask, *rest, **keywords)
        call = _Call(module, (query, key, value), attention_mask, rest, keywords)
        calls.setdefault(call.key, call)
        return query.new_zeros(len(query), query.shape[2], query.shape[1], value.shape[3]), None

    with _watching, torch.compiler.set_stance("force_eager"):
        ALL_ATTENTION_FUNCTIONS[_NAME] = watch
        try:
            for run in passes:
                run()
        finally:
            del ALL_ATTENTION_FUNCTIONS[_NAME]
    return [Part(call.tensors[0].device, partial(call.at_all_sizes, max_tokens)) for call in calls.values()]
