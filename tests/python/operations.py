"""Every operation on the arrays of another library, against the same call on NumPy's, which runs the reference."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

import tilery as ty

_RANDOM = np.random.default_rng(0)


def _integers(*shape, dtype=np.float16):
    return _RANDOM.integers(-3, 4, shape).astype(dtype)


_X, _WEIGHT, _EXPERTS = _integers(8, 128), _integers(16, 128), _integers(2, 16, 128)
_Q, _K, _V = (_integers(1, 8, 1, 64) / 4 for _ in range(3))
_ROUTING = np.array([[0, 1], [1, -1]] * 4, np.int32), np.full((8, 2), 0.5, np.float32)


def _quantize(put):
    q = ty.quantize(put(_X), "nvfp4")
    return q.codes, ty.dequantize(ty.convert_scales(q, "interleaved"))


def _prepare(put):
    prepared = ty.prepare(ty.quantize(put(_WEIGHT), "mxfp4"))
    return ty.gemm(put(_X), prepared.T), prepared.unprepare().codes


def _sparsify(put):
    sparse = ty.sparsify(put(_WEIGHT), prune=True)
    return ty.gemm(put(_X), sparse.T), sparse.to_dense()


def _planar(put):
    d = ty.gemm(ty.Planar(put(_X), put(-_X)), ty.Planar(put(_WEIGHT), put(_WEIGHT)).T)
    return d.real, d.imag


def _attention(put):
    out, lse = ty.attention(put(_Q), put(_K), put(_V), causal=True, return_lse=True)
    return out, lse, *ty.merge_attention(out, lse, put(_V), lse)


# Each with what its results may be off by, beside the largest of them. Only fp16 that is rounded on the way is.
OPERATIONS = {
    "quantize": (_quantize, 0),
    "prepare": (_prepare, 0),
    "sparsify": (_sparsify, 0),
    "planar": (_planar, 0),
    "grouped": (lambda put: [ty.grouped_gemm(put(_X), put(_EXPERTS.swapaxes(1, 2)), put(np.int32([3, 8])))], 0),
    "lists": (lambda put: ty.grouped_gemm([put(_X), put(_X[:3])], [put(_WEIGHT.T)] * 2), 0),
    "moe": (
        lambda put: [ty.moe(*map(put, (_X / 8, _EXPERTS / 8, _EXPERTS.reshape(2, 256, 8)[:, :128], *_ROUTING)))],
        2**-8,
    ),
    "attention": (_attention, 2**-8),
}


def compare(name, put, fetch):
    """`put` makes the library's array of NumPy's, and `fetch` does the reverse."""
    operation, share = OPERATIONS[name]
    like, results = put(_X), operation(put)
    with ThreadPoolExecutor(1) as pool:  # An emulation covers only its own thread.
        references = pool.submit(operation, np.ascontiguousarray).result()
    for result, reference in zip(results, references, strict=True):
        assert (type(result), result.device, result.dtype) == (type(like), like.device, reference.dtype)
        np.testing.assert_allclose(fetch(result), reference, rtol=0, atol=share * float(np.abs(reference).max()))
