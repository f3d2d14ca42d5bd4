"""The error of attention in 8 bits, against float64. Prints the tables of docs/performance.md."""

import argparse
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from exact_attention import attend, decoded

import tilery as ty
from tilery._bench.attention import CODE_TYPES, Tensors, head_scales, make_set, quantized
from tilery._bench.shapes import AttentionShape

QUERIES = 256
HEADS = 4
DIM = 128
OUTLIER_SHARE = 0.001
OUTLIER_DEVIATION = 10
LEGEND = (
    "Each cell has the root-mean-square error over that of the result, and then the largest error over the largest "
    "element. The whole error is against float64 on the fp32 values, and the kernel's own against float64 on the "
    f"rounded inputs. Each head has its own scales. Outliers add a normal value of deviation {OUTLIER_DEVIATION} to "
    f"{OUTLIER_SHARE:.1%} of the elements."
)


class Form(NamedTuple):
    q: str
    kv: str
    out: str = "bf16"


FORMS = [
    Form("bf16", "bf16"),
    Form("e4m3", "e4m3"),
    Form("e5m2", "e5m2"),
    Form("int8", "int8"),
    Form("bf16", "e4m3"),
    Form("bf16", "int8"),
    Form("e4m3", "e4m3", "e4m3"),
    Form("int8", "int8", "int8"),
]


def with_outliers(values: Any) -> Any:
    return values + OUTLIER_DEVIATION * torch.randn_like(values) * (torch.rand_like(values) < OUTLIER_SHARE)


def in_float64(tensors: Tensors, scales: dict[str, Any]) -> Any:
    inputs = (decoded(getattr(tensors, name)[0], scales.get(f"{name}_scale"), torch.float64) for name in "qkv")
    return attend(*inputs)[None]


def errors(got: Any, exact: Any) -> tuple[float, float]:
    return float((got - exact).norm() / exact.norm()), float((got - exact).abs().max() / exact.abs().max())


def measure(form: Form, values: Tensors) -> list[tuple[float, float]]:
    """The whole error, and the kernel's own."""
    tensors, q_scale = quantized(values, form.q, "q")
    tensors, kv_scales = quantized(tensors, form.kv, "kv")
    tensors = Tensors(*(x.bfloat16() if x.dtype == torch.float32 else x for x in tensors))
    scales = {**q_scale, **kv_scales}
    on_rounded = in_float64(tensors, scales)
    if form.out in CODE_TYPES:
        scales["out_scale"] = head_scales(on_rounded, form.out)
    out = ty.attention(*tensors[:3], out_dtype=CODE_TYPES.get(form.out, torch.bfloat16), **scales)
    got = decoded(out, scales.get("out_scale"), torch.float64)
    return [errors(got, in_float64(values, {})), errors(got, on_rounded)]


def print_row(cells: Iterable[str]) -> None:
    print(f"| {' | '.join(cells)} |")


def print_table(keys: int) -> None:
    normal = make_set(AttentionShape("", "", QUERIES, keys, DIM, 1, HEADS, HEADS, DIM), dtype=torch.float32)
    data = {"normal": normal, "outliers": Tensors(*map(with_outliers, normal))}
    print(f"\n{keys:,} keys, {QUERIES} queries, {HEADS} heads of {DIM}:\n")
    headers = ["q", "k and v", "result", *(f"{name}, {part}" for name in data for part in ("whole", "own"))]
    print_row(headers)
    print("|" + "---|" * len(headers))
    for form in FORMS:
        pairs = [pair for values in data.values() for pair in measure(form, values)]
        print_row([*form, *(f"{rms:.2%}, {largest:.2%}" for rms, largest in pairs)])


def main(words: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("keys", nargs="*", type=int, default=[4096, 131072], help="a table for each; 4096 and 131072")
    lengths = parser.parse_args(words).keys
    if min(lengths) < 1:
        parser.error(f"`keys` is {min(lengths)}, but must be at least 1.")
    torch.manual_seed(0)
    print(LEGEND)
    for keys in lengths:
        print_table(keys)


if __name__ == "__main__":
    main()
