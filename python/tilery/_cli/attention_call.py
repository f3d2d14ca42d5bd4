"""How the commands spell a call of attention: its shape, its type and its options."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from typing import Annotated, Any

import typer

from tilery import _core
from tilery._bench.shapes import MAX_LENGTH
from tilery._cli import cases, options
from tilery._errors import InvalidArgument

_DEFAULT_SEQ = 1024


def _size(description: str, *names: str) -> Any:
    return typer.Option(*names, help=description, metavar="N", callback=cases.within_64_bits, rich_help_panel="Shape")


def _list(description: str) -> Any:
    return typer.Option(help=description, metavar="LIST", rich_help_panel="Shape")


def _option(description: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=description, rich_help_panel="Type and options of the call", **settings)


def _lengths(text: str, option: str) -> list[int]:
    lengths = options.listed_numbers(text, option)
    if sum(lengths) > MAX_LENGTH:
        raise InvalidArgument(f"`{option}` adds up to {sum(lengths)}, but cu_seqlens is int32. Give shorter ones.")
    return lengths


def _scores_up_to(queries: int, keys: int, diagonal: int) -> int:
    """How many pairs have key - query <= diagonal."""
    corners = (1, queries + diagonal), (-1, diagonal), (-1, queries + diagonal - keys), (1, diagonal - keys)
    return sum(sign * side * (side + 1) // 2 for sign, side in corners if side > 0)


@dataclass(frozen=True)
class Call:
    """Each field is a flag."""

    batch: Annotated[int | None, _size("Sequences. The default is 1.")] = None
    seq: Annotated[int | None, _size(f"Queries in each. The default is {_DEFAULT_SEQ}.", "--seq", "--seq-q")] = None
    seq_kv: Annotated[int | None, _size("Keys in each. The default is as many.")] = None
    lengths: Annotated[str | None, _list("Instead of those three: packed sequences, such as 162,0,2577.")] = None
    kv_lengths: Annotated[str | None, _list("Their keys. The default is as many.")] = None
    heads: Annotated[int, _size("Of Q.")] = 8
    kv_heads: Annotated[int | None, _size("Of K and V. The default is as many.")] = None
    dim: Annotated[int, _size("The head size of Q and K.")] = 128
    v_dim: Annotated[int | None, _size("That of V. The default is the same.")] = None
    dtype: Annotated[str, _option("bf16 or fp16; on the CPU also fp32 or fp64.", metavar="TYPE")] = "bf16"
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
    fast_accumulate: Annotated[bool, _option("Let fp16 sum up to 2048 values.", "--fast-accumulate")] = False
    sm_limit: Annotated[int | None, _option("The most SMs to occupy.", metavar="N", min=1, max=MAX_LENGTH)] = None

    @property
    def _batch(self) -> int:
        return 1 if self.batch is None else self.batch

    @property
    def _kv_heads(self) -> int:
        return self.heads if self.kv_heads is None else self.kv_heads

    @property
    def _v_dim(self) -> int:
        return self.dim if self.v_dim is None else self.v_dim

    def _sequences(self) -> tuple[list[int], list[int]]:
        """The queries and the keys of each packed sequence, or of the one that the batch repeats."""
        if self.lengths is None:
            if self.kv_lengths is not None:
                raise InvalidArgument("`--kv-lengths` is given without `--lengths`. Give both, or `--seq-kv`.")
            seq = _DEFAULT_SEQ if self.seq is None else self.seq
            return [seq], [seq if self.seq_kv is None else self.seq_kv]
        if (self.batch, self.seq, self.seq_kv) != (None, None, None):
            raise InvalidArgument(
                "`--lengths` lists the sequences, so `--batch`, `--seq` and `--seq-kv` do not apply. Leave them out."
            )
        queries = _lengths(self.lengths, "--lengths")
        keys = queries if self.kv_lengths is None else _lengths(self.kv_lengths, "--kv-lengths")
        if len(keys) != len(queries):
            raise InvalidArgument(
                f"`--lengths` lists {len(queries)} sequences and `--kv-lengths` {len(keys)}. Give as many."
            )
        return queries, keys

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
        queries, keys = self._sequences()
        starts_q, starts_k = (None if self.lengths is None else [0, *accumulate(each)] for each in (queries, keys))
        return _core.AttentionCase(
            self._batch,
            sum(queries),
            sum(keys),
            self.heads,
            self._kv_heads,
            self.dim,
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
            cu_seqlens_q=starts_q,
            cu_seqlens_k=starts_k,
            heads_first=self.heads_first,
            fast_accumulate=self.fast_accumulate,
            sm_limit=self.sm_limit,
            seed=seed,
        )

    @property
    def flops(self) -> int:
        """Of the scores that causality and the window leave."""
        left, right = self._window()
        right = 0 if self.causal or self.top_left else right
        scores = 0
        for queries, keys in zip(*self._sequences(), strict=True):
            shift = 0 if self.top_left else keys - queries
            scores += _scores_up_to(queries, keys, keys if right < 0 else shift + right)
            scores -= 0 if left < 0 else _scores_up_to(queries, keys, shift - left - 1)
        return 2 * self._batch * self.heads * scores * (self.dim + self._v_dim)

    def heading(self) -> dict[str, str]:
        queries, keys = self._sequences()
        count = f"batch of {self._batch}" if self.lengths is None else f"{len(queries)} packed sequences"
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
        }
        return {
            "attention": f"{count}, {sum(queries)} queries x {sum(keys)} keys, {heads}, {self.dtype}",
            "options": ", ".join(name for name, is_given in named.items() if is_given) or "none",
        }


def with_call(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command a flag for each field. They reach it together, as its keyword `call`."""
    return options.with_flags(command, "call", list(inspect.signature(Call).parameters.values()), Call)
