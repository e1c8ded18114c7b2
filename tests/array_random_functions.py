"""Seeded random element functions in which any operation, at any depth, may use any array made before it."""

import random

import jax.numpy as jnp
from jax import lax


def _swap(a, i, j):
    return a.at[jnp.array([i, j])].set(a[jnp.array([j, i])])


def _window(a, b, i, j):
    return lax.dynamic_update_slice(a, lax.dynamic_slice(b, [j, i], [2, a.shape[1] - 1]), [i, j])


# Each makes a matrix from two others and two indices, which may be out of range.
_LINEAR = [
    lambda a, b, i, j: a.at[i, j].set(b[j, i]),
    lambda a, b, i, j: a.at[i, j].add(b[i, 0] * 2),
    lambda a, b, i, j: a.at[1, 2].set(b[i, j]),
    lambda a, b, i, j: a.at[i].set(b[j]),
    lambda a, b, i, j: a.at[i].add(b[j, ::-1]),
    lambda a, b, i, j: a.at[:, j].add(-b[:, i]),
    lambda a, b, i, j: a.at[jnp.arange(11) * i % 7, jnp.arange(11) - j].add(b[i, j]),
    lambda a, b, i, j: a.at[jnp.array([i, i, j])].add(b[:3], mode="clip"),
    lambda a, b, i, j: jnp.zeros_like(a).at[i].set(b[j]),
    lambda a, b, i, j: jnp.where(i > j, a.at[i].set(b[0]), a),
    lambda a, b, i, j: jnp.where(i > j, a, b),
    lambda a, b, i, j: jnp.where(jnp.arange(a.shape[1]) > j, a, b),
    lambda a, b, i, j: a - b,
    lambda a, b, i, j: a * (i % 3) + b[j],
    lambda a, b, i, j: a[::-1],
    lambda a, b, i, j: a.T.reshape(a.shape),
    lambda a, b, i, j: jnp.roll(a, i, 1),
    lambda a, b, i, j: jnp.concatenate([b[-2:], a[:-2]]),
    lambda a, b, i, j: jnp.pad(a[1:, :-1], [(0, 1), (1, 0)]),
    lambda a, b, i, j: a.at[(jnp.arange(len(a)) * i) % (len(a) + 1)].get(mode="fill", fill_value=0),
    lambda a, b, i, j: a.at[j].set(b.sum(0)),
    lambda a, b, i, j: jnp.full_like(a, b[i, j]),
    lambda a, b, i, j: _swap(a, i % len(a), (i + 1) % len(a)),
    _window,
]
_OTHERS = [
    lambda a, b, i, j: a.cumsum(1),
    lambda a, b, i, j: a.at[i].set(jnp.argsort(b[j] % 3)),
    lambda a, b, i, j: a.at[b[:, 0] % 9, b[:, 1] % 9].max(b[:, 2]),
    lambda a, b, i, j: jnp.where((c := a.at[i].add(b[j]))[j, 0] > 0, c, a),
    lambda a, b, i, j: jnp.take_along_axis(a, b % a.shape[1], 1),
    lambda a, b, i, j: a + (b @ a[i])[:, None],
]


def random_function(seed, *, linear, depth=3):
    """`f(matrices, k)`, which gives three matrices of the same shape.

    If `linear`, so is `f` in the matrices, and JAX can differentiate it. Otherwise they must hold integers.
    """

    def index(rng, pool, k):
        number = k * rng.randrange(1, 30) // rng.randrange(1, 4)
        if not linear and rng.random() < 0.4:
            number += rng.choice(pool)[k % 3, number % 3]
        return number % (rng.choice(pool[0].shape) + 2) - 1

    def pick(rng, pool, count):
        return tuple(rng.choice(pool[-4:] if rng.random() < 0.7 else pool) for _ in range(count))

    def block(seed, pool, k, depth, count):
        # JAX may trace a body twice, so each has a generator of its own.
        rng, pool = random.Random(seed), list(pool)
        for _ in range(rng.randint(0, 3) if depth < top else 5):
            if depth and rng.random() < 0.4:
                pool += rng.choice([switch, repeat])(rng, tuple(pool), k, depth - 1, rng.randint(1, 3))
            else:
                operation = rng.choice(_LINEAR if linear else _LINEAR + _OTHERS)
                pool.append(operation(*pick(rng, pool, 2), index(rng, pool, k), index(rng, pool, k)))
        return pick(rng, pool, count)

    def switch(rng, pool, k, depth, count):
        seeds = [rng.random() for _ in range(rng.randint(2, 3))]
        arms = [lambda seed=seed: block(seed, pool, k + 1, depth, count) for seed in seeds]
        return lax.switch(index(rng, pool, k) % len(arms), arms)

    def repeat(rng, pool, k, depth, count):
        seed, steps = rng.random(), rng.choice([0, 1, 2, 3, 9 if depth else 33])
        start = 0 if linear else rng.choice([0, jnp.where(k % 2 == 0, 0, 1), steps - index(rng, pool, k) % 4])

        def step(i, carried):
            return block(seed, pool + carried, k + i, depth, count)

        return lax.fori_loop(start, steps, step, pick(rng, pool, count))

    top = depth
    return lambda matrices, k: block(seed, matrices, k, depth, 3)
