"""What grouped GEMM and the gated activations mean, worked out without Tilery."""

from itertools import accumulate

import torch

from support import integers

SPLITS = ["rows", "k", "columns", "masked"]
GATED = ["swiglu", "clamped_swiglu"]


def gate(product, activation):
    if activation == "swiglu":
        gates, ups = product.chunk(2, -1)
        return torch.nn.functional.silu(gates) * ups
    gates, ups = product[..., ::2].clamp(max=7), product[..., 1::2].clamp(-7, 7)
    return gates * torch.sigmoid(1.702 * gates) * (ups + 1)


def weights(*shape, device="cpu", dtype=torch.bfloat16):
    """With K dense, as a layer's are, so that few kernels serve."""
    return integers(*shape[:-2], shape[-1], shape[-2], device=device, dtype=dtype).mT


def int32(values, device="cpu"):
    return torch.tensor(list(values), dtype=torch.int32, device=device)


def operands(split, sizes, spare=3, device="cpu", dtype=torch.bfloat16):
    """The keywords `a`, `b`, and `offsets` or `counts`."""
    groups, length = len(sizes), (max(sizes, default=0) if split == "masked" else sum(sizes)) + spare
    a_shape, b_shape = {
        "rows": ((length, 16), (groups, 16, 24)),
        "k": ((8, length), (length, 24)),
        "columns": ((groups, 8, 16), (16, length)),
        "masked": ((groups, length, 16), (groups, 16, 24)),
    }[split]
    given = {"counts": int32(sizes, device)} if split == "masked" else {"offsets": int32(accumulate(sizes), device)}
    return {
        "a": integers(*a_shape, device=device, dtype=dtype),
        "b": weights(*b_shape, device=device, dtype=dtype),
        **given,
    }


def expected(split, sizes, a, b, c=None, alpha=1.0, beta=1.0, bias=None, activation=None, **_):
    """In float64, with 0 where no group computes."""
    a, b = a.double(), b.double()
    batch = (len(sizes),) if split in ("k", "masked") else ()
    result = a.new_zeros(*batch, a.shape[-2], b.shape[-1] // (2 if activation in GATED else 1))
    for group, (size, end) in enumerate(zip(sizes, accumulate(sizes), strict=True)):
        own = slice(0, size) if split == "masked" else slice(end - size, end)
        if split == "rows":
            place, product = own, a[own] @ b[group]
        elif split == "k":
            place, product = group, a[:, own] @ b[own]
        elif split == "columns":
            place, product = (slice(None), own), a[group] @ b[:, own]
        else:
            place, product = (group, own), a[group, own] @ b[group]
        own_alpha, own_beta = (float(each[group]) if torch.is_tensor(each) else each for each in (alpha, beta))
        total = own_alpha * product
        if c is not None and own_beta != 0:
            total += own_beta * c.double().expand_as(result)[place]
        if bias is not None:
            row = bias[group] if bias.ndim == 2 else bias
            total += row[own] if split == "columns" else row
        result[place] = gate(total, activation) if activation else total
    return result
