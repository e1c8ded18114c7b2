"""Halves, complex numbers, views, several type parameters and computed dimensions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

pytestmark = pytest.mark.bits(64)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_halves(features, dtype):
    length = features.norm(jnp.array([[3, 4], [5, 12]], dtype))
    assert (length.dtype, length.tolist()) == (dtype, [5, 13])


@pytest.mark.parametrize(("dtype", "real"), [("complex64", "float32"), ("complex128", "float64")])
def test_a_complex_buffer_follows_the_real_type(features, dtype, real):
    z = jnp.array([3 + 4j, 1 - 2j], dtype)
    assert (features.power(z).dtype, features.power(z).tolist()) == (real, [25, 5])
    got, want = (jax.grad(lambda z, f=f: f(z).sum())(z) for f in (features.power, lambda z: (z * z.conj()).real))
    assert got.tolist() == want.tolist()
    assert features.power(3) == 9
    with pytest.raises(ValueError, match="z has dtype float32, expected complex64 or complex128"):
        features.power(np.float32(1))


def test_views(features):
    matrices = np.arange(12, dtype="float32").reshape(2, 2, 3)
    assert features.diagonal(matrices).tolist() == [[0, 4], [6, 10]]
    assert features.scale_columns(matrices[0], np.float32([1, 2, 3])).tolist() == [[0, 2, 6], [3, 8, 15]]
    with pytest.raises(ValueError, match="matrix has rank 3, expected 2"):
        features.scale_columns(matrices, np.float32([1, 2, 3]))


def test_anyhow_errors_keep_their_causes(features):
    assert features.parse(text="12") == 12
    with pytest.raises(Exception, match="parse: text is no number: invalid digit"):
        features.parse(text="x").block_until_ready()
    with pytest.raises(Exception, match="first: x is empty"):
        features.first(np.int32([])).block_until_ready()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("index", [np.uint8(2), np.int32(2), 2])
def test_two_type_parameters(gallery, dtype, index):
    value = gallery.take(np.array([5, 6, 7], dtype), index)
    assert (value.dtype, value) == (dtype, 7)


def test_each_type_parameter_has_its_own_types(gallery):
    with pytest.raises(ValueError, match="index has dtype int64, expected uint8 or int32"):
        gallery.take(np.ones(3), np.int64(1))
    assert gallery.take.__doc__.endswith("Dtypes: float32, float64\nDtypes of index: uint8, int32")


def test_a_result_dimension_may_be_a_formula(gallery):
    lengths = np.array([[1.0, 2, 3]])
    assert gallery.offsets(lengths).tolist() == [[0, 1, 3, 6]]
    assert jax.grad(lambda x: gallery.offsets(x).sum())(lengths).tolist() == [[3, 2, 1]]
