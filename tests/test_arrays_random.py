"""Random programs that alias, update, branch on and loop over arrays: their values, and gradients of shared tables."""

import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from map_support import assert_same, native, reference


def statements(rng, depth, fixed_loops):
    """A function from three arrays and an integer to the same. Any old array may be read again after its update."""
    steps = [statement(rng, depth, fixed_loops) for _ in range(rng.randint(1, 4))]

    def run(state):
        for step in steps:
            state = step(state)
        return state

    return run


def statement(rng, depth, fixed_loops):
    target, first, second = (rng.randrange(3) for _ in range(3))
    number, trips = rng.randint(2, 7), rng.choice([3, 35])
    blocks = [statements(rng, depth - 1, fixed_loops) for _ in range(2 if depth else 0)]

    def assigning(compute):
        def run(state):
            arrays, k = list(state[0]), state[1]
            arrays[target] = compute(arrays[first], arrays[second], k % len(arrays[0]))
            return tuple(arrays), (k * 5 + number) % 1009

        return run

    def window(a, b, k):
        return lax.dynamic_update_slice(a, lax.dynamic_slice(b, [k // 2], [len(a) // number + 1]), [k])

    def repeat(state):
        return lax.fori_loop(0, trips if fixed_loops else state[1] % 4, lambda _, s: blocks[0](s), state)

    def repeat_with_outer(state):
        def body(_, inner):
            return blocks[0](((state[0][first], *inner[0][1:]), inner[1]))

        return lax.fori_loop(0, trips if fixed_loops else state[1] % 3, body, state)

    def choose(state):
        return jax.tree.map(lambda a, b: jnp.where(state[1] % 2 == 0, a, b), blocks[0](state), state)

    simple = [
        lambda a, b, k: a,
        lambda a, b, k: a.at[k].set(b[k // 2] + 1),
        lambda a, b, k: a.at[k].add(b[k // 3] / 2),
        lambda a, b, k: a.at[number].set(b[k]),
        lambda a, b, k: a.at[(jnp.arange(10) * k) % (len(a) + 2)].add(b[k] / 8),
        lambda a, b, k: jnp.where(k % 2 == 0, a.at[k].set(b[0]), a),
        lambda a, b, k: a[::-1],
        lambda a, b, k: (a - b) / 2,
        lambda a, b, k: a.reshape(2, -1).T.ravel(),
        lambda a, b, k: jnp.concatenate([b[-number:], a[:-number]]),
        lambda a, b, k: jnp.full_like(a, b[k]),
        window,
    ]
    nested = [repeat, repeat_with_outer, choose, lambda state: lax.cond(state[1] % 3 == 0, *blocks, state)]
    return rng.choice(nested) if depth and rng.random() < 0.5 else assigning(rng.choice(simple))


@pytest.mark.parametrize("seed", range(8))
def test_updates_in_place_never_show(seed):
    rng, size = random.Random(seed), [12, 40, 600, 1100][seed % 4]
    programs = [statements(rng, 3, fixed_loops=False) for _ in range(3)]

    def f(x, k):
        return [program(((x, x * 2, jnp.zeros_like(x)), k)) for program in programs]

    xs = np.random.default_rng(seed).normal(size=(21, size)), np.arange(21) * 7
    assert_same(native(f, *xs), reference(f, *xs))


@pytest.mark.parametrize("seed", range(4))
def test_gradients_of_tables(seed):
    rng, size = random.Random(seed), [40, 1100][seed % 2]
    program = statements(rng, 2, fixed_loops=True)

    def gradient(mapper):
        def total(table):
            def f(k):
                arrays, k = program(((table, table, jnp.zeros_like(table)), k))
                return sum(jnp.sin(array[(k + i) % size]) for i, array in enumerate(arrays))

            return mapper(f, np.arange(21) * 7).sum()

        return jax.jit(jax.grad(total))(np.random.default_rng(seed).normal(size=size))

    assert_same(gradient(native), gradient(reference), rtol=1e-8)
