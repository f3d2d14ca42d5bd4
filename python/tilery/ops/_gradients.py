"""The backward passes. Products are Tilery's own, through the public functions, and so can be differentiated again.

Throughout, z is `alpha * a @ b + beta * c + bias`, before the activation.
"""

from collections.abc import Callable, Iterator
from functools import partial
from math import pi, sqrt
from typing import Any

import torch

from tilery._gemm import gemm
from tilery._grouped import grouped_gemm
from tilery._holders import Holder, Planar, values_of
from tilery._snapshots import Sparse
from tilery.ops._autograd import Input
from tilery.ops._results import Keywords

_GATE_LIMIT, _GATE_SLOPE = 7.0, 1.702  # Of "clamped_swiglu".


def _parts(argument: Any) -> list[Input]:
    """Those that can take a gradient."""
    return list(argument._arrays) if isinstance(argument, Planar) else [argument] if isinstance(argument, Input) else []


def _wants(argument: Any) -> bool:
    return any(part.requires_grad for part in _parts(argument))


def _as_given(argument: Any) -> Any:
    if isinstance(argument, list):
        return [_as_given(item) for item in argument]
    if isinstance(argument, Holder):
        return argument._on(_as_given(list(argument._arrays)))
    return argument.values if isinstance(argument, Input) else argument


def _dense(argument: Any, dtype: Any) -> Any:
    """The kernels decode a weight only along its K, so the products of the backward pass take its values."""
    value = _as_given(argument)
    if isinstance(value, Planar):
        return torch.complex(value.real.float(), value.imag.float())
    if isinstance(value, Sparse):
        value = value.to_dense()
    return values_of(value, dtype, None) if isinstance(value, Holder) else value.to(dtype)


def _product_type(a: Any, b: Any) -> Any:
    """In which the backward pass multiplies."""
    for operand in (a, b):
        if isinstance(operand, Planar):
            return torch.complex64
        if isinstance(operand, Input) and operand.dtype.itemsize > 1:
            return operand.dtype
    return torch.bfloat16


def _sum_type(product_type: Any) -> Any:
    return torch.promote_types(product_type, torch.float32)


def _joined(gradients: list[Any], results: int) -> list[Any]:
    """One for each result, which may be a Planar of two tensors."""
    if len(gradients) == results:
        return gradients
    return [torch.complex(x.float(), y.float()) for x, y in zip(gradients[::2], gradients[1::2], strict=True)]


def _choices(keywords: Keywords, on_gpu: bool) -> Keywords:
    """Those that suit any shape. The CPU refuses `sm_limit`, and an emulation may have ended by now."""
    names = ("precision", "promotion_interval", "batch_invariant", "sm_limit" if on_gpu else "")
    return {name: keywords[name] for name in names if name in keywords}


def _before_activation(function: Callable[..., Any], keywords: Keywords, product_type: Any, on_gpu: bool) -> Any:
    """z is computed again, so that the forward pass stays one fused launch and keeps nothing."""
    names = ("a", "b", "c", "bias", "alpha", "beta", "offsets", "counts", "typical_size", "fast_accumulate")
    same = {name: _as_given(keywords[name]) for name in names if name in keywords}
    return function(**same, out_dtype=_sum_type(product_type), **_choices(keywords, on_gpu))


def _silu_slope(x: Any) -> Any:
    sigmoid = torch.sigmoid(x)
    return sigmoid * (1 + x * (1 - sigmoid))


def _through(activation: str, gradient: Any, z: Any) -> Any:
    """The gradient of z, from that of `activation(z)`."""
    gradient = gradient.to(z.dtype)
    if activation == "relu":
        return torch.where(z > 0, gradient, 0)
    if activation == "gelu":
        return gradient * ((1 + torch.erf(z / sqrt(2))) / 2 + z * torch.exp(-z * z / 2) / sqrt(2 * pi))
    if activation == "silu":
        return gradient * _silu_slope(z)
    if activation == "swiglu":
        gate, up = z.tensor_split(2, -1)
        return torch.cat([gradient * up * _silu_slope(gate), gradient * gate * torch.sigmoid(gate)], -1)
    if activation == "clamped_swiglu":
        gate, up = z[..., ::2], z[..., 1::2]
        low_gate, low_up = gate.clamp(max=_GATE_LIMIT), up.clamp(-_GATE_LIMIT, _GATE_LIMIT)
        of_gate = torch.where(gate <= _GATE_LIMIT, gradient * (low_up + 1) * _silu_slope(_GATE_SLOPE * low_gate), 0)
        of_up = torch.where(up.abs() <= _GATE_LIMIT, gradient * low_gate * torch.sigmoid(_GATE_SLOPE * low_gate), 0)
        return torch.stack([of_gate, of_up], -1).flatten(-2)
    return gradient  # "none"


def _conjugate(factor: Any) -> Any:
    if isinstance(factor, list):
        return [_conjugate(item) for item in factor]
    return factor.conjugate() if isinstance(factor, complex) else factor


def _factor_gradient(
    multiply: Callable[..., Any], keywords: Keywords, name: str, dz: Any, other: Any, transposed: bool = False
) -> Any:
    """Of `a`, that is conj(alpha) * dz @ b^H, and of `b`, conj(alpha) * a^H @ dz. Each tensor may be a list.

    With `transposed`, the result lies by columns as `weight.T` does, so that autograd need not copy it.
    """

    def swap(x: Any) -> Any:
        return [item.mT for item in x] if isinstance(x, list) else x.mT

    alpha = _as_given(keywords["alpha"])
    conjugated = keywords.get(f"conjugate_{name}", False)  # Then the whole gradient is conjugated.
    is_complex = (dz[0] if isinstance(dz, list) else dz).is_complex()
    of_other = is_complex and keywords.get("conjugate_a", False) == keywords.get("conjugate_b", False)
    factors = [(swap(dz) if transposed else dz, conjugated), (other if transposed else swap(other), of_other)]
    (x, conjugate_x), (y, conjugate_y) = factors if (name == "a") != transposed else factors[::-1]
    flags = {"conjugate_a": conjugate_x, "conjugate_b": conjugate_y} if is_complex else {}
    result = multiply(x, y, alpha=alpha if conjugated else _conjugate(alpha), **flags)
    return swap(result) if transposed else result


def _addend_gradients(c: Any, bias: Any, beta: Any, dz: Any) -> Iterator[tuple[Any, Any]]:
    if _wants(c):
        yield c, dz if beta is None else dz * _conjugate(beta)
    if _wants(bias):
        yield bias, dz


def _lies_by_columns(operand: Any) -> bool:
    strides = _parts(operand)[0].strides
    return len(strides) > 1 and bool(strides[-2] == 1) and bool(strides[-1] != 1)


def of_gemm(keywords: Keywords, gradients: list[Any]) -> Iterator[tuple[Any, Any]]:
    a, b = keywords["a"], keywords["b"]
    dtype = _product_type(a, b)
    (dz,) = _joined(gradients, 1)
    if "activation" in keywords:
        dz = _through(keywords["activation"], dz, _before_activation(gemm, keywords, dtype, dz.is_cuda))
    yield from _addend_gradients(keywords.get("c"), keywords.get("bias"), keywords.get("beta"), dz)

    dz = dz.to(dtype)
    dz = dz.unsqueeze(-1) if len(b.shape) == 1 else dz
    dz = dz.unsqueeze(-2) if len(a.shape) == 1 else dz
    for name, operand, other, vector_axis in (("a", a, b, -2), ("b", b, a, -1)):
        if not _wants(operand):
            continue
        values, own_dz = _dense(other, dtype), dz
        if values.dim() == 1:
            values = values.unsqueeze(-3 - vector_axis)
        if name == "b" and len(b.shape) <= 2:  # One product sums over the whole batch, as for a linear layer.
            values, own_dz = values.flatten(0, -2), dz.flatten(0, -2)
        is_summed = tuple(own_dz.shape[:-2]) != tuple(operand.shape[:-2])
        multiply = partial(gemm, out_dtype=_sum_type(dtype) if is_summed else dtype, **_choices(keywords, dz.is_cuda))
        gradient = _factor_gradient(multiply, keywords, name, own_dz, values, _lies_by_columns(operand))
        yield operand, gradient.squeeze(vector_axis) if len(operand.shape) == 1 else gradient


def of_grouped_gemm(keywords: Keywords, gradients: list[Any]) -> Iterator[tuple[Any, Any]]:
    return (_of_lists if isinstance(keywords["a"], list) else _of_groups)(keywords, gradients)


def _of_lists(keywords: Keywords, gradients: list[Any]) -> Iterator[tuple[Any, Any]]:
    count, on_gpu = len(keywords["a"]), gradients[0].is_cuda
    dtype = _product_type(keywords["a"][0], keywords["b"][0])
    dzs = _joined(gradients, count)
    if "activation" in keywords:
        zs = _before_activation(grouped_gemm, keywords, dtype, on_gpu)
        dzs = [_through(keywords["activation"], dz, z) for dz, z in zip(dzs, zs, strict=True)]

    def each(name: str) -> list[Any]:
        value = keywords.get(name)
        return value if isinstance(value, list) else [value] * count

    for c, bias, beta, dz in zip(each("c"), each("bias"), each("beta"), dzs, strict=True):
        yield from _addend_gradients(c, bias, beta, dz)
    multiply = partial(grouped_gemm, **_choices(keywords, on_gpu))
    for name, other in (("a", "b"), ("b", "a")):
        groups = [group for group in range(count) if _wants(keywords[name][group])]
        if groups:
            operands = [keywords[name][group] for group in groups]
            own = {**keywords, "alpha": [each("alpha")[group] for group in groups]}
            own_dzs = [dzs[group].to(dtype) for group in groups]
            others = [_dense(keywords[other][group], dtype) for group in groups]
            found = _factor_gradient(multiply, own, name, own_dzs, others, _lies_by_columns(operands[0]))
            yield from zip(operands, found, strict=True)


def _group_of_each(keywords: Keywords, dz: Any) -> tuple[Any, int]:
    """The group of each element of z, broadcast, and G, which stands for no group. Sizes are clamped as a GPU does."""
    a, b = keywords["a"], keywords["b"]
    if dz.dim() == 3:
        groups = dz.shape[0]
        group = torch.arange(groups, device=dz.device)[:, None, None]
        if "counts" not in keywords:
            return group, groups
        rows = torch.arange(dz.shape[1], device=dz.device)[:, None]
        return torch.where(rows < keywords["counts"].values[:, None, None], group, groups), groups
    by_rows = len(a.shape) < len(b.shape)
    ends = keywords["offsets"].values.cummax(0).values
    places = torch.arange(dz.shape[0 if by_rows else 1], device=dz.device, dtype=ends.dtype)
    group = torch.searchsorted(ends, places, right=True)
    return group[:, None] if by_rows else group[None, :], ends.shape[0]


def _multiply_groups(a: Any, b: Any, **keywords: Any) -> Any:
    """A split of K has no precision that splits fp32 into bf16, and its default is as exact."""
    if a.dim() == b.dim() == 2 and keywords.get("precision") != "tf32":
        keywords = {name: x for name, x in keywords.items() if name not in ("precision", "promotion_interval")}
    return grouped_gemm(a, b, **keywords)


def _of_groups(keywords: Keywords, gradients: list[Any]) -> Iterator[tuple[Any, Any]]:
    a, b, c, bias = keywords["a"], keywords["b"], keywords.get("c"), keywords.get("bias")
    dtype = _product_type(a, b)
    (dz,) = _joined(gradients, 1)
    if "activation" in keywords:
        dz = _through(keywords["activation"], dz, _before_activation(grouped_gemm, keywords, dtype, dz.is_cuda))
    choices = _choices(keywords, dz.is_cuda)
    sizes = {name: _as_given(keywords[name]) for name in ("offsets", "counts", "typical_size") if name in keywords}

    if _wants(c) or _wants(bias) or "counts" in keywords:
        group, groups = _group_of_each(keywords, dz)
        dz = torch.where(group < groups, dz, 0)
        beta = _as_given(keywords.get("beta"))
        if isinstance(beta, torch.Tensor):
            beta = torch.cat([beta, beta.new_zeros(1)])[group]
        yield from _addend_gradients(c, None, beta, dz)
    if bias is not None and _wants(bias):
        if len(bias.shape) == 1:
            yield bias, dz
        elif dz.dim() == 3:
            yield bias, dz.sum(1)
        elif len(a.shape) == 3:
            yield bias, torch.where(group == torch.arange(groups, device=dz.device)[:, None], dz.sum(0), 0)
        else:
            ones = dz.new_ones(1, dz.shape[0], dtype=dtype)
            yield bias, grouped_gemm(ones, dz.to(dtype), sizes["offsets"], out_dtype=_sum_type(dtype))[:, 0]

    # With offsets, the ranks of the tensors make each gradient another form over the same groups.
    dz, is_masked = dz.to(dtype), "counts" in keywords
    if _wants(a):
        multiply = partial(_multiply_groups, **sizes, **choices)
        yield a, _factor_gradient(multiply, keywords, "a", dz, _dense(b, dtype), _lies_by_columns(a) and not is_masked)
    if _wants(b):
        values = torch.where(group < groups, _dense(a, dtype), 0) if is_masked else _dense(a, dtype)
        multiply = partial(_multiply_groups, **({} if is_masked else sizes), **choices)
        yield b, _factor_gradient(multiply, keywords, "b", dz, values, _lies_by_columns(b))
