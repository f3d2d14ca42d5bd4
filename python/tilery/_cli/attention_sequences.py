"""How the commands spell the sequences of attention: their lengths, and where their keys lie."""

from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from itertools import accumulate
from typing import Annotated, Any, NamedTuple

import typer

from tilery import _core
from tilery._bench.shapes import MAX_GROUPS, MAX_LENGTH
from tilery._cli import cases, options
from tilery._errors import InvalidArgument

_DEFAULT_SEQ = 1024


class Rotary(str, Enum):
    halves = "halves"
    interleaved = "interleaved"


class Lengths(NamedTuple):
    queries: list[int]
    keys: list[int]  # With those that the call appends.
    repeats: int = 1  # How often the batch holds these sequences.


def size_flag(description: str, *names: str) -> Any:
    return typer.Option(*names, help=description, metavar="N", callback=cases.within_64_bits, rich_help_panel="Shape")


def _list(description: str) -> Any:
    return typer.Option(help=description, metavar="LIST", rich_help_panel="Shape")


def _cache(description: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=description, rich_help_panel="Cache", **settings)


def _packed_lengths(text: str, option: str) -> list[int]:
    lengths = options.listed_numbers(text, option)
    if sum(lengths) > MAX_LENGTH:
        raise InvalidArgument(f"`{option}` adds up to {sum(lengths)}, but cu_seqlens is int32. Give shorter ones.")
    return lengths


@dataclass(frozen=True)
class Sequences:
    """Each field is a flag."""

    batch: Annotated[int | None, size_flag("Sequences. The default is 1.")] = None
    seq: Annotated[
        int | None,
        size_flag(f"Queries in each. The default is {_DEFAULT_SEQ}, or 1 with --cache-lengths.", "--seq", "--seq-q"),
    ] = None
    seq_kv: Annotated[int | None, size_flag("Keys in each. The default is as many.")] = None
    lengths: Annotated[str | None, _list("Instead of those three: packed sequences, such as 162,0,2577.")] = None
    kv_lengths: Annotated[str | None, _list("Their keys. The default is as many.")] = None
    cache_lengths: Annotated[
        str | None, _cache("The keys that each sequence has cached. --seq-kv is then the capacity.", metavar="LIST")
    ] = None
    page_size: Annotated[int | None, _cache("Keys lie in shuffled pages.", metavar="N", min=1, max=MAX_LENGTH)] = None
    append: Annotated[bool, _cache("Each query brings a new key and value.", "--append")] = False
    rotary: Annotated[Rotary | None, _cache("Turn the queries and the new keys, in these pairs.")] = None

    @property
    def has_cache(self) -> bool:
        return self.cache_lengths is not None or self.page_size is not None or self.append

    @cached_property
    def each(self) -> Lengths:
        if self.lengths is None and self.kv_lengths is not None:
            raise InvalidArgument("`--kv-lengths` is given without `--lengths`. Give both, or `--seq-kv`.")
        if self.cache_lengths is not None:
            return self._cached(options.listed_numbers(self.cache_lengths, "--cache-lengths"))
        if self.lengths is None:
            seq = _DEFAULT_SEQ if self.seq is None else self.seq
            return Lengths([seq], [seq if self.seq_kv is None else self.seq_kv], self._batch)
        queries = self._packed_queries(self.lengths)
        keys = queries if self.kv_lengths is None else _packed_lengths(self.kv_lengths, "--kv-lengths")
        _require_as_many(queries, keys, "--kv-lengths")
        return Lengths(queries, keys)

    @property
    def _batch(self) -> int:
        return 1 if self.batch is None else self.batch

    def _packed_queries(self, text: str) -> list[int]:
        if (self.batch, self.seq) != (None, None) or (self.seq_kv is not None and self.cache_lengths is None):
            raise InvalidArgument(
                "`--lengths` lists the sequences, so `--batch`, `--seq` and `--seq-kv` do not apply. Leave them out."
            )
        return _packed_lengths(text, "--lengths")

    def _cached(self, cached: list[int]) -> Lengths:
        if self.kv_lengths is not None:
            raise InvalidArgument("`--cache-lengths` and `--kv-lengths` both count the keys. Give one of them.")
        if self.lengths is not None:
            queries = self._packed_queries(self.lengths)
            _require_as_many(queries, cached, "--cache-lengths")
        elif len(cached) > 1 and self.batch not in (None, len(cached)):
            raise InvalidArgument(
                f"`--batch` is {self.batch}, but `--cache-lengths` lists {len(cached)} sequences. "
                "Leave it out, or list one length for all."
            )
        else:
            queries = [1 if self.seq is None else self.seq] * len(cached)
        keys = [old + (new if self.append else 0) for old, new in zip(cached, queries, strict=True)]
        if self.seq_kv is not None and self.seq_kv < max(keys):
            raise InvalidArgument(
                f"`--seq-kv` is {self.seq_kv}, but a sequence has {max(keys)} keys. Raise it, or leave it out."
            )
        return Lengths(queries, keys, self._batch if len(cached) == 1 else 1)

    def _trial_cache(self) -> _core.TrialCache | None:
        if self.rotary and not self.append:
            raise InvalidArgument("`--rotary` is given without `--append`, whose new keys it turns. Give both.")
        if not self.has_cache:
            return None
        queries, keys, repeats = self.each
        if repeats > MAX_GROUPS or max(keys) > MAX_LENGTH:
            raise InvalidArgument(
                f"The cache has {repeats * len(keys)} sequences of up to {max(keys)} keys, "
                f"but the limits are {MAX_GROUPS} and {MAX_LENGTH}. Give smaller sizes."
            )
        cached = [total - (new if self.append else 0) for total, new in zip(keys, queries, strict=True)]
        if min(cached) < 0:
            raise InvalidArgument(
                "`--append` adds a key for each query, but a sequence has fewer keys than queries. "
                "Give it more, or give `--cache-lengths`."
            )
        rotary = _core.TrialRotary[self.rotary.value if self.rotary else "none"]
        return _core.TrialCache(cached * repeats, self.page_size or 0, max(queries) if self.append else 0, rotary)

    def keywords(self) -> dict[str, Any]:
        """Those of `AttentionCase`."""
        queries, keys, repeats = self.each
        is_packed = self.lengths is not None
        return {
            "batch": repeats * len(queries),
            "seq_q": sum(queries) if is_packed else queries[0],
            "seq_kv": max(self.seq_kv or 0, *keys) if self.has_cache else sum(keys),
            "cu_seqlens_q": [0, *accumulate(queries)] if is_packed else None,
            "cu_seqlens_k": [0, *accumulate(keys)] if is_packed and not self.has_cache else None,
            "cache": self._trial_cache(),
        }

    def title(self) -> str:
        queries, keys, repeats = self.each
        if self.lengths is not None:
            return f"{len(queries)} packed sequences, {sum(queries)} queries x {sum(keys)} keys"
        span = f"{min(keys)} to {max(keys)}" if min(keys) < max(keys) else keys[0]
        return f"batch of {repeats * len(queries)}, {queries[0]} queries x {span} keys"

    def cache_title(self) -> str:
        parts = {
            f"pages of {self.page_size}" if self.page_size else "contiguous": True,
            "appended to": self.append,
            f"rotary ({self.rotary and self.rotary.value})": self.rotary,
        }
        return ", ".join(name for name, is_given in parts.items() if is_given)


def _require_as_many(queries: list[int], keys: list[int], option: str) -> None:
    if len(keys) != len(queries):
        raise InvalidArgument(f"`--lengths` lists {len(queries)} sequences and `{option}` {len(keys)}. Give as many.")
