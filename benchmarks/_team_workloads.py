"""Functions whose elements sort, scan, scatter, factorise or call a wide network. Their lengths are for a GPU."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from _array_workloads import Case, Problem, network, rng
from _workloads import State, keys


def particle_filter(n: int) -> Problem:
    """512 particles, which are drawn anew once half of them carry the weight."""

    def f(key: Array, readings: Array) -> Array:
        def step(state: State, given: State) -> tuple[State, Array]:
            noise, offset = jax.random.split(given[0])
            x = 0.9 * state[0] + jax.random.normal(noise, (512,))
            logs = jax.nn.log_softmax(state[1] - (given[1] - x) ** 2 / 2)
            weights = jnp.exp(logs)

            def resample() -> State:
                marks = (jnp.arange(512) + jax.random.uniform(offset)) / 512
                return x[jnp.searchsorted(jnp.cumsum(weights), marks)], jnp.zeros(512)

            return lax.cond(weights @ weights > 1 / 256, resample, lambda: (x, logs)), weights @ x

        return lax.scan(step, (jnp.zeros(512), jnp.zeros(512)), (jax.random.split(key, 30), readings))[1]

    return f, (keys(n), rng().normal(size=(n, 30)))


def k_means(n: int) -> Problem:
    """8 centres for 500 points in 4 dimensions."""

    def f(points: Array) -> Array:
        def step(state: State) -> State:
            nearest = ((points[:, None] - state[0]) ** 2).sum(-1).argmin(1)
            centres = jax.ops.segment_sum(points, nearest, 8) / jnp.bincount(nearest, length=8).clip(1)[:, None]
            return centres, jnp.abs(centres - state[0]).max()

        return lax.while_loop(lambda state: state[1] > 1e-9, step, (points[:8], 1.0))[0]

    return f, (rng().normal(size=(n, 500, 4)),)


def simplex(n: int) -> Problem:
    """Gradient descent on 256 weights, each step of which sorts them to project onto the simplex."""

    def f(target: Array, tolerance: Array) -> Array:
        def step(state: State) -> State:
            moved = state[0] - 0.2 * (state[0] - target + (state[0] - jnp.roll(state[0], 1)) / 2)
            shift = ((jnp.cumsum(jnp.sort(moved)[::-1]) - 1) / jnp.arange(1, 257)).max()
            x = jnp.maximum(moved - shift, 0)
            return x, jnp.abs(x - state[0]).max()

        return lax.while_loop(lambda state: state[1] > tolerance, step, (jnp.ones(256) / 256, 1.0))[0]

    return f, (rng().normal(size=(n, 256)) / 10, np.exp(rng(1).uniform(-12, -5, n)))


def implicit_diffusion(n: int) -> Problem:
    """A tridiagonal system of 256 unknowns in each of 5 to 40 steps."""

    def f(start: Array, steps: Array) -> Array:
        def step(_: Array, u: Array) -> Array:
            beside, grown = jnp.full(256, -0.5), u + u * (1 - u) / 10
            return lax.linalg.tridiagonal_solve(beside.at[0].set(0), 2 + u * u, beside.at[-1].set(0), grown[:, None])[
                :, 0
            ]

        return lax.fori_loop(0, steps, step, start)

    return f, (rng().random((n, 256)), rng(1).integers(5, 40, n))


def mean_field(n: int) -> Problem:
    """The density of the lowest half of 16 levels, which it shifts in turn."""

    def f(matrix: Array, coupling: Array) -> Array:
        def step(state: State) -> State:
            vectors = jnp.linalg.eigh(matrix + matrix.T + jnp.diag(coupling * state[0]))[1][:, :8]
            density = (state[0] + (vectors**2).sum(1)) / 2
            return density, jnp.abs(density - state[0]).max(), state[2] + 1

        return lax.while_loop(lambda state: (state[1] > 1e-5) & (state[2] < 40), step, (jnp.ones(16) / 2, 1.0, 0))[0]

    return f, (rng().normal(size=(n, 16, 16)), rng(1).uniform(0, 2, n))


def least_squares(n: int) -> Problem:
    """`lstsq` on 200 by 12, for which XLA takes one matrix after another."""
    return lambda a, b: jnp.linalg.lstsq(a, b)[0], (rng().normal(size=(n, 200, 12)), rng(1).normal(size=(n, 200)))


def experts(n: int) -> Problem:
    """Each element picks one of 8 shared layers of 128 units."""
    layers = [functools.partial(jnp.dot, jnp.asarray(w, "f4")) for w in rng().normal(size=(8, 128, 128)) / 11]
    return lambda k, x: jnp.tanh(lax.switch(k, layers, x)), (rng(1).integers(0, 8, n), rng(2).random((n, 128), "f4"))


def wide_ode(n: int) -> Problem:
    """diffrax's Tsit5 on a network of 16, 512, 512 and 16 units."""
    import diffrax

    field = network(16, 512, 512, 16)
    term, control = diffrax.ODETerm(lambda t, y, _: field(y) - y / 10), diffrax.PIDController(1e-3, 1e-3)

    def f(start: Array, end: Array) -> Array:
        zero, first = jnp.float32(0), jnp.float32(0.01)
        return diffrax.diffeqsolve(term, diffrax.Tsit5(), zero, end, first, start, stepsize_controller=control).ys[0]

    return f, (rng().normal(size=(n, 16)).astype("f4"), rng(1).uniform(1, 10, n).astype("f4"))


CASES = {
    **{make.__name__: Case(make, (8, 4096), 1e-4, 0.02) for make in (particle_filter, k_means, simplex)},
    **{make.__name__: Case(make, (8, 4096), 1e-4, 0.02) for make in (implicit_diffusion, mean_field)},
    "least_squares": Case(least_squares, (8, 64), 1e-4, 0),
    # Under `jax.vmap` these round their factors to TF32, and the solver then picks other steps.
    "experts": Case(experts, (16, 1024), 2e-2, 0),
    "wide_ode": Case(wide_ode, (16, 4096), 0.5, 0.05),
}
