"""How the commands spell a call of attention: its shape, its type and its options."""

import inspect
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum
from typing import Annotated, Any

import typer

from tilery import _core
from tilery._bench.shapes import MAX_LENGTH
from tilery._cli import options
from tilery._cli.attention_sequences import Sequences, size_flag
from tilery._errors import InvalidArgument


class Scales(str, Enum):
    none = "none"
    number = "number"
    tensor = "tensor"
    head = "head"
    sequence = "sequence"


def _option(description: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=description, rich_help_panel="Type and options of the call", **settings)


def _scores_up_to(queries: int, keys: int, diagonal: int) -> int:
    """How many pairs have key - query <= diagonal."""
    corners = (1, queries + diagonal), (-1, diagonal), (-1, queries + diagonal - keys), (1, diagonal - keys)
    return sum(sign * side * (side + 1) // 2 for sign, side in corners if side > 0)


@dataclass(frozen=True)
class Call(Sequences):
    """Each field is a flag."""

    heads: Annotated[int, size_flag("Of Q.")] = 8
    kv_heads: Annotated[int | None, size_flag("Of K and V. The default is as many.")] = None
    dim: Annotated[int, size_flag("The head size of Q and K.")] = 128
    v_dim: Annotated[int | None, size_flag("That of V. The default is the same.")] = None
    dtype: Annotated[str, _option("Of Q: bf16, fp16, e4m3, e5m2, int8; on the CPU, fp32, fp64.", metavar="TYPE")] = (
        "bf16"
    )
    kv_dtype: Annotated[str | None, _option("Of K and V. The default is that of Q.", metavar="TYPE")] = None
    out_dtype: Annotated[str | None, _option("The default is that of Q, or bf16 for 8 bits.", metavar="TYPE")] = None
    scales: Annotated[Scales | None, _option("Those of each 8-bit tensor. The default is head.")] = None
    latent: Annotated[bool, _option("V is the first --v-dim columns of K.", "--latent")] = False
    heads_first: Annotated[bool, _option("Memory holds (batch, heads, seq, dim).", "--heads-first")] = False
    causal: Annotated[bool, _option("The last query sees all keys.", "--causal")] = False
    top_left: Annotated[bool, _option("Causal, and the first query sees one key.", "--top-left")] = False
    window: Annotated[str | None, _option("Keys before and after. -1 is no limit.", metavar="LEFT,RIGHT")] = None
    scale: Annotated[float | None, _option("The default is 1 / sqrt(dim).")] = None
    softcap: Annotated[float | None, _option("Cap the scores at this.")] = None
    alibi: Annotated[bool, _option("A slope for each head.", "--alibi")] = False
    sinks: Annotated[bool, _option("A sink for each head.", "--sinks")] = False
    mask: Annotated[str | None, _option("A random mask: bool, or bf16, fp16 or fp32 to add.", metavar="TYPE")] = None
    mask_axes: Annotated[str | None, _option("Those of bhqk that it has. The default is qk.", metavar="AXES")] = None
    lse: Annotated[bool, _option("Also compute the log-sum-exp.", "--lse")] = False
    fast_accumulate: Annotated[bool, _option("Sum up to 2048 values in fp16.", "--fast-accumulate")] = False
    batch_invariant: Annotated[bool, _option("No sequence's bits depend on others.", "--batch-invariant")] = False
    sm_limit: Annotated[int | None, _option("The most SMs to occupy.", metavar="N", min=1, max=MAX_LENGTH)] = None
    kernel: Annotated[str | None, _option("sm90_attention, the default on Hopper, or portable.", metavar="NAME")] = None

    @property
    def _kv_heads(self) -> int:
        return self.heads if self.kv_heads is None else self.kv_heads

    @property
    def _v_dim(self) -> int:
        return self.dim if self.v_dim is None else self.v_dim

    def _window(self) -> tuple[int, int]:
        sides = re.fullmatch(r"(-1|[0-9]{1,18}),(-1|[0-9]{1,18})", "-1,-1" if self.window is None else self.window)
        if not sides:
            raise InvalidArgument(
                f'`--window` is "{self.window}", but must be the keys before and after, such as 1023,0. -1 is no limit.'
            )
        return int(sides[1]), int(sides[2])

    def _mask_axes(self) -> str:
        if self.mask_axes is None:
            return "qk"
        if self.mask is None:
            raise InvalidArgument("`--mask-axes` is given without `--mask`. Name a type, such as `--mask bool`.")
        if not re.fullmatch("b?h?q?k?", self.mask_axes):
            raise InvalidArgument(f'`--mask-axes` is "{self.mask_axes}", but must be letters of bhqk, in that order.')
        return self.mask_axes

    def case(self, seed: int = 0) -> _core.AttentionCase:
        return _core.AttentionCase(
            **self.keywords(),
            heads=self.heads,
            kv_heads=self._kv_heads,
            dim=self.dim,
            v_dim=self.v_dim,
            dtype=self.dtype,
            causal="top_left" if self.top_left else self.causal,
            scale=self.scale,
            window=self._window(),
            softcap=self.softcap,
            alibi=self.alibi,
            sinks=self.sinks,
            mask=self.mask,
            mask_axes=self._mask_axes(),
            lse=self.lse,
            heads_first=self.heads_first,
            fast_accumulate=self.fast_accumulate,
            sm_limit=self.sm_limit,
            seed=seed,
            kv_dtype=self.kv_dtype,
            out_dtype=self.out_dtype,
            scales=_core.HeadScales[self.scales.value] if self.scales else None,
            latent=self.latent,
            batch_invariant=self.batch_invariant,
            kernel=self.kernel,
        )

    def _seen(self) -> Iterator[tuple[int, int]]:
        """The scores of each sequence that causality and the window leave, and the keys that have any."""
        left, right = self._window()
        right = 0 if self.causal or self.top_left else right
        for queries, keys in zip(self.each.queries, self.each.keys, strict=True):
            shift = 0 if self.top_left else keys - queries
            scores = _scores_up_to(queries, keys, keys if right < 0 else shift + right)
            scores -= 0 if left < 0 else _scores_up_to(queries, keys, shift - left - 1)
            first = 0 if left < 0 else max(0, shift - left)
            end = keys if right < 0 else min(keys, shift + queries + right)
            yield scores, end - first if scores else 0

    @property
    def flops(self) -> int:
        return 2 * self.each.repeats * self.heads * sum(scores for scores, _ in self._seen()) * (self.dim + self._v_dim)

    @property
    def kv_bytes(self) -> int:
        """Of the keys and values that some query sees."""
        return self.each.repeats * self._kv_heads * sum(keys for _, keys in self._seen()) * self.case().key_bytes

    def heading(self) -> dict[str, str]:
        heads = f"{self.heads} heads of {self.dim}, {self._kv_heads} of K and V, values of {self._v_dim}"
        named = {
            f"causal ({'top-left' if self.top_left else 'bottom-right'})": self.causal or self.top_left,
            f"window {self.window}": self.window,
            f"scale {self.scale}": self.scale is not None,
            f"softcap {self.softcap}": self.softcap,
            "ALiBi": self.alibi,
            "sinks": self.sinks,
            f"{self.mask} mask": self.mask,
            "log-sum-exp": self.lse,
            "heads first": self.heads_first,
            f"{self.kv_dtype} K and V": self.kv_dtype,
            f"{self.out_dtype} result": self.out_dtype,
            f"scales ({self.scales and self.scales.value})": self.scales,
            "latent": self.latent,
            "fast-accumulate": self.fast_accumulate,
            "batch-invariant": self.batch_invariant,
            f"at most {self.sm_limit} SMs": self.sm_limit,
            f"kernel {self.kernel}": self.kernel,
        }
        return {
            "attention": f"{self.title()}, {heads}, {self.dtype}",
            **({"cache": self.cache_title()} if self.has_cache else {}),
            "options": ", ".join(name for name, is_given in named.items() if is_given) or "none",
        }


def with_call(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command a flag for each field. They reach it together, as its keyword `call`."""
    return options.with_flags(command, "call", list(inspect.signature(Call).parameters.values()), Call)
