"""What an epilogue, or another form of operands or of groups, costs. Prints the times of docs/performance.md."""

import argparse
import math
import statistics
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from reporting import over, report

import tilery as ty
from tilery._bench.grouped import make_offsets
from tilery._bench.operands import Operands, make_set, make_sets
from tilery._bench.race import Contender, race, set_count
from tilery._bench.shapes import SUITES, GroupedShape, Shape, read_shapes

Multiply = Callable[[Any, Any, Any], object]  # Takes a, b and d.


def ours(sets: Sequence[Operands], **options: Any) -> Contender:
    return over(sets, lambda a, b, d: ty.gemm(a, b, out=d, **options))


def race_epilogues(m: int, n: int, k: int) -> None:
    sets = make_sets(Shape("", "", m, n, k))
    bias = torch.randn(n, dtype=torch.bfloat16, device="cuda")
    pairs: dict[str, tuple[Contender, Multiply]] = {
        "none": (ours(sets), lambda a, b, d: torch.mm(a, b, out=d)),
        "bias": (ours(sets, bias=bias), lambda a, b, d: torch.addmm(bias, a, b, out=d)),
        "bias and gelu": (
            ours(sets, bias=bias, activation="gelu"),
            lambda a, b, d: torch._addmm_activation(bias, a, b, use_gelu=True, out=d),
        ),
        "C in place": (
            over(sets, lambda a, b, d: ty.gemm(a, b, c=d, beta=0.5, out=d)),
            lambda a, b, d: d.addmm_(a, b, beta=0.5),
        ),
    }
    for name, (tilery, pytorch) in pairs.items():
        report(f"{m} x {n} x {k}, {name}", {"Tilery": tilery, "PyTorch": over(sets, pytorch)})


def race_fast_accumulate(shape: Shape) -> None:
    sets = make_sets(shape, "tensor")
    report(shape.name, {"promoted": ours(sets), "fast_accumulate": ours(sets, fast_accumulate=True)})


def race_fp8_forms(shape: Shape) -> None:
    sets = make_sets(shape, "block128")

    def changed(change: Callable[[Any, Any, Any], tuple[Any, Any, Any]]) -> Contender:
        return ours([Operands(*change(*operands)) for operands in sets])

    def with_parts(matrix: Any, codes: Any = None, scales: Any = None) -> Any:
        stored = matrix.T if matrix.is_transposed else matrix
        made = ty.Quantized(
            stored.codes if codes is None else codes, stored.scales if scales is None else scales, stored.format
        )
        return made.T if matrix.is_transposed else made

    def with_bf16_scales(matrix: Any) -> Any:
        return with_parts(matrix, scales=matrix.scales.bfloat16())

    contenders = {
        "1x128 by 128x128": ours(sets),
        "row-major scales of A": changed(lambda a, b, d: (with_parts(a, scales=a.scales.contiguous()), b, d)),
        "bf16 scales of B": changed(lambda a, b, d: (a, with_bf16_scales(b), d)),
        "bf16 scales of both": changed(lambda a, b, d: (with_bf16_scales(a), with_bf16_scales(b), d)),
        "an FP8 result": changed(lambda a, b, d: (a, b, ty.quantize(d, "fp8_1x128"))),
        "B not K-major": changed(lambda a, b, d: (a, with_parts(b, codes=b.codes.T.contiguous().T), d)),
        "1x128 by 1x128": ours(make_sets(shape, "block1x128")),
    }
    report(f"{shape.m} x {shape.n} x {shape.k}", contenders)


def race_weight_forms(m: int, n: int, k: int) -> None:
    plain = make_sets(Shape("", "", m, n, k))
    x, weight, y = plain[0]

    def of(format: Any, x: Any = x, *, zeros: bool = False, act_order: bool = False, prepare: bool = True) -> Contender:
        w = ty.quantize(weight.T, format)
        index = torch.randperm(k, dtype=torch.int32, device="cuda") // 128 if act_order else None
        copies = [
            ty.Quantized(
                w.codes.clone(),
                w.scales.clone(),
                format,
                zeros=torch.randint_like(w.scales, 16, dtype=torch.uint8) if zeros else None,
                group_index=index,
            )
            for _ in range(set_count(n * k // 2))
        ]
        return ours([Operands(x, (ty.prepare(copy) if prepare else copy).T, y) for copy in copies])

    contenders = {
        "PyTorch in bf16": over(plain, lambda a, b, d: torch.mm(a, b, out=d)),
        "int4": of("int4"),
        "groups of 32": of(ty.Format("int4", "fp16", (1, 32))),
        "whole rows": of(ty.Format("int4", "fp16", (1, None))),
        "bf16 scales": of(ty.Format("int4", "bf16", (1, 128))),
        "zeros": of("int4", zeros=True),
        "zeros and act-order": of("int4", zeros=True, act_order=True),
        "fp16 activations": of("int4", x.half()),
        "not prepared": of("int4", prepare=False),
        **{format: of(format) for format in ("int8_row", "fp8_row", "fp8_128x128", "mxfp8", "mxfp6")},
    }
    report(f"{m} x {n} x {k}", contenders)


def race_group_counts(tiles: int, k: int) -> None:
    """The same tiles and the same bytes, as all groups have one weight."""
    a, b, d = make_set(128 * tiles, 256, k, "bf16")

    def of(groups: int) -> Contender:
        offsets = make_offsets(GroupedShape("", "", len(a), 256, k, groups))
        return Contender([partial(ty.grouped_gemm, a, b.expand(groups, -1, -1), offsets, out=d, tile=(128, 256))])

    contenders = {"few": of(8), "many": of(4096)}
    races = [[us or math.nan for us in race(contenders).values()] for _ in range(15)]
    few_us = statistics.median(few for few, _ in races)
    low, median, high = statistics.quantiles(many - few for few, many in races)
    print(
        f"{tiles} tiles with a K of {k}: {few_us:.1f} us in 8 groups, and {median:+.1f} us in 4096, "
        f"with quartiles {low:+.1f} and {high:+.1f}"
    )


def race_gradients(shape: GroupedShape) -> None:
    offsets = make_offsets(shape) // 8 * 8  # PyTorch takes no others along K.
    x, weights, dy = make_set(shape.m, shape.n, shape.k, "bf16", weights=(shape.groups,))
    for name, a, b in (("of the input", dy, weights.mT), ("of the weights", dy.T, x)):
        tilery, pytorch = partial(ty.grouped_gemm, a, b, offsets), partial(torch._grouped_mm, a, b, offs=offsets)
        report(f"{shape.name}, gradient {name}", {"Tilery": Contender([tilery]), "PyTorch": Contender([pytorch])})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=("epilogues", "fp8", "groups", "weights"))
    table = parser.parse_args().table
    if table == "weights":
        for m in (16, 4096):
            race_weight_forms(m, 10240, 8192)
    elif table == "groups":
        for tiles, k in ((4096, 2048), (16384, 2048), (4096, 64), (16384, 64), (65536, 64)):
            race_group_counts(tiles, k)
        for groups in read_shapes(SUITES / "grouped.csv"):
            if isinstance(groups, GroupedShape) and groups.group != "decode" and groups.zipf > 0:
                race_gradients(groups)
    elif table == "epilogues":
        race_epilogues(4096, 4096, 4096)
        race_epilogues(8192, 3072, 768)
    else:
        for shape in read_shapes(SUITES / "fp8.csv"):
            if shape.group == "large":
                race_fast_accumulate(shape)
        race_fp8_forms(Shape("", "", 4096, 4096, 7168))


if __name__ == "__main__":
    main()
