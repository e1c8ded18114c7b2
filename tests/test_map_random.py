"""Random functions against `lax.map`, and their derivatives against finite differences."""

import functools

import jax
import numpy as np
import pytest
from jax.test_util import check_grads

from map_random_functions import random_function
from map_support import assert_same, native, reference

pytestmark = pytest.mark.usefixtures("way")


def inputs(seed, n):
    rng = np.random.default_rng(seed)
    return rng.uniform(0.5, 1, 5), rng.normal(size=n), rng.normal(size=n), rng.integers(0, 10**6, n)


@pytest.mark.parametrize("seed", range(5))
def test_values(seed):
    table, *xs = inputs(seed, 1031)
    f = functools.partial(random_function(seed, smooth=False), jax.device_put(table))
    assert_same(native(f, *xs), reference(f, *xs), rtol=1e-9)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.bits(64)
def test_derivatives_to_second_order(seed):
    table, x, y, k = inputs(seed, 9)
    f = random_function(seed, smooth=True, depth=1)

    @jax.jit
    def mapped(table, x, y):
        return native(lambda *element: f(table, *element)[:2], x, y, k)

    check_grads(mapped, (table, x, y), order=2, eps=1e-5)


@pytest.mark.parametrize("seed", [3, 5])
def test_loops_that_are_replayed_backwards_agree_with_forward_mode(seed):
    table, x, y, k = inputs(seed, 67)
    table = np.resize(table, 40)  # Too many directions to push forward.
    f = random_function(seed, smooth=True, depth=2)

    def loss(mapper, table, x):
        first, second, _ = mapper(functools.partial(f, table), x, y, k)
        return (first * second).sum()

    got = jax.jit(jax.grad(functools.partial(loss, native), (0, 1)))(table, x)
    assert_same(got, jax.jit(jax.jacfwd(functools.partial(loss, reference), (0, 1)))(table, x))
