"""The same requests, with their keys and values in each kind of cache."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch

from tilery._bench.attention import Scales, Tensors, quantized

Arguments = dict[str, Any]  # Of `attention`.


@dataclass(frozen=True)
class Requests:
    tensors: Tensors  # k and v are (batch, capacity, heads, dim).
    lengths: list[int]
    scales: Scales = field(default_factory=dict)

    @property
    def is_latent(self) -> bool:
        return bool(self.tensors.k.data_ptr() == self.tensors.v.data_ptr())

    @property
    def cache_bytes(self) -> int:
        """Of the keys and values that are in use."""
        _, k, v, _ = self.tensors
        return sum(self.lengths) * int(k[0, 0].nbytes + (0 if self.is_latent else v[0, 0].nbytes))

    def in_8_bits(self, code_type: str, names: str) -> "Requests":
        tensors, scales = quantized(self.tensors, code_type, names)
        return replace(self, tensors=tensors, scales=scales)


def plain(requests: Requests) -> Arguments:
    """For requests that all fill the capacity."""
    return {**requests.tensors._asdict(), **requests.scales}


def contiguous(requests: Requests) -> Arguments:
    lengths = torch.tensor(requests.lengths, dtype=torch.int32, device=requests.tensors.q.device)
    return {**plain(requests), "cache_seqlens": lengths}


def paged(requests: Requests, page_size: int) -> Arguments:
    """The cache has only the pages in use, in a random order. Their size divides the capacity."""
    arguments = contiguous(requests)
    _, k, v, _ = requests.tensors
    in_use = torch.arange(0, k.shape[1], page_size, device=k.device) < arguments["cache_seqlens"][:, None]
    places = in_use.flatten().nonzero()[:, 0]
    places = places[torch.randperm(len(places), device=k.device)]
    table = torch.full(in_use.shape, -1, dtype=torch.int32, device=k.device)
    table.view(-1)[places] = torch.arange(len(places), dtype=torch.int32, device=k.device)

    def pages_of(cache: Any) -> Any:
        words = cache.view(torch.int32)  # Not every operation of PyTorch takes FP8.
        return words.view(-1, page_size, *words.shape[2:])[places].view(cache.dtype)

    keys = pages_of(k)
    values = keys[..., : v.shape[-1]] if requests.is_latent else pages_of(v)
    return {**arguments, "k": keys, "v": values, "page_table": table}


def appending(requests: Requests, page_size: int) -> Arguments:
    """The call appends each last token, and turns it and the one query into what `requests` has."""
    arguments = paged(requests, page_size)
    q, k, v, _ = requests.tensors
    last = arguments["cache_seqlens"] - 1
    pairs = q.shape[-1] // 2
    frequencies = 10000 ** (-torch.arange(pairs, device=q.device) / pairs)
    angles = torch.arange(k.shape[1], device=q.device)[:, None] * frequencies
    cos, sin = (table[last, None, None] for table in (angles.cos(), angles.sin()))

    def turned_back(tokens: Any) -> Any:
        x, y = tokens.chunk(2, -1)
        return torch.cat([x * cos + y * sin, y * cos - x * sin], -1).to(tokens.dtype)

    each = torch.arange(len(last), device=q.device)
    slots = arguments["page_table"][each, last // page_size], last % page_size
    arguments["k"][slots] = arguments["v"][slots] = float("nan")
    return {
        **arguments,
        "q": turned_back(q),
        "cache_seqlens": last,
        "new_k": turned_back(k[each, last][:, None]),
        "new_v": v[each, last][:, None],
        "rotary_cos": angles.cos(),
        "rotary_sin": angles.sin(),
    }
