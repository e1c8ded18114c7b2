"""Scatters, and the gradients of poolings and grouped convolutions. Whole numbers make every sum exact."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from _against_xla import assert_agree, identical, within

EXACT = within(0)


def whole(*shape, dtype="f4"):
    return np.random.default_rng(shape).integers(-5, 6, shape).astype(dtype)


def test_scatters_take_sorted_repeated_negative_and_stray_indices(way):
    rng, size = np.random.default_rng(0), 203
    inside = rng.integers(0, 20, size)
    strays = [
        np.r_[inside[:k], index, inside[k + 1 :]] for k, index in [(0, 20), (101, -1), (202, -21), (7, 2**31 - 1)]
    ]
    indices = np.stack([inside, np.sort(inside), 0 * inside, rng.integers(-30, 30, size), *strays]).astype("i4")
    start, rows = jnp.arange(20.0, dtype="f4"), jnp.zeros((20, 5), "f4")
    functions = {
        "add": lambda i, x: start.at[i].add(x),
        "clipped": lambda i, x: start.at[i].add(x, mode="clip"),
        "max": lambda i, x: start.at[i].max(x),
        "the last wins": lambda i, x: start.at[i].set(x),
        "count": lambda i, x: jnp.bincount(i, length=20),
        "of a gather": lambda i, x: start.at[i].add(x * start.at[i[::-1]].get(mode="fill", fill_value=2)),
        "two indices": lambda i, x: rows.at[i, i[::-1] % 6].add(x),
        "rows": lambda i, x: jax.ops.segment_sum(x[:, None] * jnp.arange(5), i, 20),
        "rows that are set": lambda i, x: rows.at[i].set(x[:, None] * jnp.arange(5)),
        "columns": lambda i, x: rows.T.at[:, i].add(x * jnp.arange(5)[:, None]),
        "windows that overlap": lambda i, x: lax.scatter_add(
            start, i[:40, None], x[:200].reshape(40, 5), lax.ScatterDimensionNumbers((1,), (), (0,))
        ),
    }
    assert_agree(functions, [indices, whole(len(indices), size)], EXACT)


def test_many_terms_for_each_place_are_added_up_whether_or_not_they_come_in_runs(way):
    rng, size = np.random.default_rng(0), 1003
    loose = rng.integers(-3, 33, size)
    indices = np.stack([loose, np.sort(loose), 0 * loose, np.repeat(loose, rng.integers(1, 9, size))[:size]] * 2)
    terms = whole(8, size)
    terms[4:, 1], terms[5:, 500], terms[6:, -1], terms[7] = np.nan, np.inf, -np.inf, terms[7] * 2.0**100
    functions = {
        "segments": lambda i, x: jax.ops.segment_sum(x, i, 30),
        "onto an array": lambda i, x: x[:40].at[i].add(x),
        "two indices": lambda i, x: jnp.zeros((30, 2), "f4").at[i, i % 2].add(x, mode="clip"),
    }
    assert_agree(functions, [indices.astype("i4"), terms], EXACT)


def test_a_place_with_no_terms_or_only_zeros_has_the_sign_that_xla_gives_it(way):
    places = np.arange(900) // 300
    terms = np.stack([np.full(900, zero, "f4") for zero in (-0.0, 0.0, 1.0)])
    functions = {
        "segments": lambda x: jax.ops.segment_sum(x, places, 5),
        "onto an array": lambda x: x[:5].at[places].add(x),
        "of the other sign": lambda x: x[:5].at[places].add(-x),
    }
    assert_agree(functions, [terms], identical)


def pooled(x, window, strides, padding, extreme=lax.max):
    def total(x):
        pools = lax.reduce_window(x, -np.inf if extreme is lax.max else np.inf, extreme, window, strides, padding)
        return (pools * jnp.arange(pools.size).reshape(pools.shape)).sum()

    return jax.grad(total)(x)


def test_the_gradient_of_a_pooling_goes_to_the_first_extreme(way):
    images = whole(4, 9, 8, 3)
    images[1], images[2, ::3, 1], images[3, 4:] = 1, np.nan, -np.inf
    functions = {
        "apart": lambda x: pooled(x, (2, 2, 1), (2, 2, 1), "VALID"),
        "overlapping": lambda x: pooled(x, (3, 3, 1), (2, 2, 1), "SAME"),
        "with gaps": lambda x: pooled(x, (2, 1, 2), (3, 2, 1), ((1, 0), (0, 0), (1, 1)), lax.min),
        "whole": lambda x: pooled(x, (9, 8, 1), (1, 1, 1), "VALID"),
    }
    assert_agree(functions, [images], EXACT)


def test_the_gradient_of_a_grouped_convolution_has_batch_groups(way):
    def gradient(x, kernel, groups):
        def total(kernel):
            numbers = "NHWC", "HWIO", "NHWC"
            return (lax.conv_general_dilated(x, kernel, (1, 2), "SAME", None, None, numbers, groups) ** 2).sum()

        return jax.grad(total)(kernel[:, :, : 4 // groups])

    functions = {f"{groups} groups": lambda x, kernel, groups=groups: gradient(x, kernel, groups) for groups in (2, 4)}
    assert_agree(functions, [whole(3, 2, 5, 6, 4), whole(3, 3, 2, 2, 8)], EXACT)
