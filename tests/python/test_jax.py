import numpy as np
import pytest

import tilery as ty
from operations import OPERATIONS, compare

jax = pytest.importorskip("jax")
jnp = jax.numpy

RANDOM = np.random.default_rng(0)


@pytest.fixture
def place(device):
    try:
        return jax.devices(device)[0]
    except RuntimeError:
        pytest.skip("this JAX has no CUDA support")


def integers(shape, place):
    return jax.device_put(RANDOM.integers(-3, 4, shape).astype(jnp.bfloat16), place)


def wide(array):
    return np.asarray(array).astype(np.float64)


@pytest.mark.parametrize(("a_shape", "b_shape"), [((3, 40, 24), (24, 16)), ((9, 13), (13, 11)), ((0, 8), (8, 8))])
def test_the_result_is_a_jax_array_on_the_same_device(place, a_shape, b_shape):
    a, b, bias = integers(a_shape, place), integers(b_shape, place), integers(b_shape[-1:], place)
    d = ty.gemm(-a, b, bias=bias, out_dtype=jnp.float32)
    assert isinstance(d, jax.Array)
    assert (d.dtype, d.devices()) == (jnp.float32, {place})
    np.testing.assert_array_equal(-d, wide(a) @ wide(b) - wide(bias))


@pytest.mark.parametrize("target", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True)
@pytest.mark.parametrize("name", OPERATIONS)
def test_every_other_operation(place, name):
    compare(name, lambda array: jax.device_put(np.ascontiguousarray(array), place), np.asarray)


def test_results_do_not_share_memory(place):
    ones = jnp.ones(8, jnp.bfloat16, device=place)
    first, second = ty.gemm(ones, ones), ty.gemm(ones, ones, alpha=2)
    assert (float(first), float(second), float(jnp.zeros((), jnp.bfloat16, device=place))) == (8, 16, 0)


def test_refusals(place):
    a, out = integers((8, 8), place), integers((8, 8), place)
    with pytest.raises(ty.InvalidArgument, match="immutable"):
        ty.gemm(a, a, out=out)
    with pytest.raises(ty.InvalidArgument, match="outside jit"):
        jax.jit(ty.gemm)(a, a)
    with pytest.raises(ty.InvalidArgument, match="jax_enable_x64"):
        ty.gemm(a, a, out_dtype="fp64")
    out.delete()
    with pytest.raises(ty.InvalidArgument, match="deleted"):
        ty.gemm(a, out)


def test_a_result_too_big_to_allocate():
    column = jnp.ones((2**24, 1), jnp.bfloat16, device=jax.devices("cpu")[0])
    with pytest.raises(ty.OutOfMemory, match="512 TiB"):
        ty.gemm(column, column.T)
