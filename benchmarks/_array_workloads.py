"""Functions whose elements hold arrays, at the lengths at which people run them. They need `jax_enable_x64`."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from _workloads import State, keys

Problem = tuple[Callable[..., Array], tuple[np.ndarray, ...]]
Make = Callable[[int], Problem]


@dataclasses.dataclass(frozen=True)
class Case:
    make: Make
    """From a length to the function of one element, and its arguments."""
    lengths: tuple[int, ...]
    rtol: float
    may_differ: float
    """The share of elements in which rounding may decide a step otherwise."""


CASES: dict[str, Case] = {}


def case(
    *lengths: int, rtol: float = 1e-5, may_differ: float = 0, table: dict[str, Case] = CASES
) -> Callable[[Make], Make]:
    def add(make: Make) -> Make:
        table[make.__name__] = Case(make, lengths, rtol, may_differ)
        return make

    return add


def rng(seed: int = 0) -> np.random.Generator:
    return np.random.default_rng(seed)


def network(*widths: int) -> Callable[[Array], Array]:
    draw = rng(1).normal
    layers = [
        (jnp.asarray(draw(size=(b, a)) / np.sqrt(a), "f4"), jnp.asarray(draw(size=b) / 10, "f4"))
        for a, b in itertools.pairwise(widths)
    ]

    def apply(x: Array) -> Array:
        for weights, bias in layers[:-1]:
            x = jnp.tanh(weights @ x + bias)
        return layers[-1][0] @ x + layers[-1][1]

    return apply


@case(8, 512)
def burgers(n: int) -> Problem:
    """A PDE on 1,024 points, with a time step that follows the wave speed."""

    def f(u: Array) -> Array:
        def step(state: State) -> State:
            t, u = state
            dt = jnp.minimum(0.4 / jnp.abs(u).max(), 50 - t)
            left, right = jnp.roll(u, 1), jnp.roll(u, -1)
            return t + dt, (left + right) / 2 - dt * (right**2 - left**2) / 4

        return lax.while_loop(lambda state: state[0] < 50 - 1e-9, step, (0.0, u))[1]

    return f, (np.exp(rng().uniform(-2, 1, (n, 1))) * np.sin(np.linspace(0, 2 * np.pi, 1024, endpoint=False)),)


@case(8, 1024, rtol=1e-4)
def shifted_cg(n: int) -> Problem:
    """Conjugate gradients with one shared 128 by 128 matrix and a shift for each element."""
    root = rng().normal(size=(128, 128))
    matrix = jnp.asarray(root @ root.T / 128)

    def f(shift: Array, b: Array) -> Array:
        return jax.scipy.sparse.linalg.cg(lambda v: matrix @ v + shift * v, b, tol=1e-9)[0]

    return f, (np.exp(rng(1).uniform(-4, 3, n)), rng(2).normal(size=(n, 128)))


@case(8, 1024)
def logistic_bootstrap(n: int) -> Problem:
    """Newton's method on a shared 500 by 10 design, with each element's own weights."""
    x = jnp.asarray(rng().normal(size=(500, 10)))
    y = jnp.asarray(rng(1).random(500) < jax.nn.sigmoid(x @ np.linspace(-1, 1, 10)), float)

    def f(weights: Array) -> Array:
        def newton(state: State) -> State:
            p = jax.nn.sigmoid(x @ state[0])
            change = jnp.linalg.solve((x.T * (weights * p * (1 - p))) @ x, x.T @ (weights * (y - p)))
            return state[0] + change, jnp.abs(change).max()

        return lax.while_loop(lambda state: state[1] > 1e-8, newton, (jnp.zeros(10), 1.0))[0]

    return f, (rng(2).poisson(1.0, (n, 500)).astype(float),)


@case(4, 256, rtol=1e-4, may_differ=0.02)
def nuts_regression(n: int) -> Problem:
    """Ten draws of blackjax's NUTS for a logistic regression on 1,000 by 20 data."""
    import blackjax

    x = jnp.asarray(rng().normal(size=(1000, 20)))
    y = jnp.asarray(rng(1).random(1000) < jax.nn.sigmoid(x @ np.linspace(-0.5, 0.5, 20)), float)

    def density(beta: Array) -> Array:
        logits = x @ beta
        return (y * logits - jnp.logaddexp(0, logits)).sum() - beta @ beta / 2

    nuts = blackjax.nuts(density, 0.02, jnp.ones(20))

    def f(key: Array) -> Array:
        def draw(state: Any, key: Array) -> tuple[Any, None]:
            return nuts.step(key, state)[0], None

        return lax.scan(draw, nuts.init(jnp.zeros(20)), jax.random.split(key, 10))[0].position

    return f, (keys(n),)


@case(16, 1024, rtol=1e-2, may_differ=0.02)
def neural_ode(n: int) -> Problem:
    """diffrax's Tsit5 on a float32 network of 4, 64, 64 and 4 units."""
    import diffrax

    field = network(4, 64, 64, 4)
    term, control = diffrax.ODETerm(lambda t, y, _: field(y) - y / 10), diffrax.PIDController(1e-5, 1e-5)

    def f(start: Array, end: Array) -> Array:
        zero, first = jnp.float32(0), jnp.float32(0.01)
        return diffrax.diffeqsolve(term, diffrax.Tsit5(), zero, end, first, start, stepsize_controller=control).ys[0]

    return f, (rng().normal(size=(n, 4)).astype("f4"), rng(1).uniform(1, 10, n).astype("f4"))


@case(16, 4096, rtol=1e-4, may_differ=0.01)
def peak_fit(n: int) -> Problem:
    """optimistix's Levenberg-Marquardt: a Gaussian peak through 200 points."""
    import optimistix

    t = np.linspace(-5, 5, 200)

    def model(p: Array) -> Array:
        return p[0] * jnp.exp(-(((t - p[1]) / p[2]) ** 2)) + p[3]

    def f(data: Array) -> Array:
        solver, start = optimistix.LevenbergMarquardt(1e-8, 1e-8), jnp.array([1.0, 0.0, 1.5, 0.0])
        return optimistix.least_squares(lambda p, _: model(p) - data, solver, start, throw=False).value

    truth = rng().uniform([0.5, -1.5, 0.7, -0.2], [3, 1.5, 2, 0.2], (n, 4))
    return f, (np.asarray(jax.vmap(model)(truth)) + rng(1).normal(size=(n, 200)) / 20,)


@case(8, 256, rtol=1e-3)
def sinkhorn(n: int) -> Problem:
    """Optimal transport between two clouds of 64 points, in float32."""

    def f(a: Array, b: Array, blur: Array) -> Array:
        cost = ((a[:, None] - b[None]) ** 2).sum(-1)
        kernel = jnp.exp(-cost / blur)

        def scale(state: State) -> State:
            u = 1 / (64 * (kernel @ state[1]))
            sums = kernel.T @ u
            return u, 1 / (64 * sums), jnp.abs(64 * state[1] * sums - 1).max()

        ones = jnp.ones(64, jnp.float32)
        u, v, _ = lax.while_loop(lambda state: state[2] > 1e-4, scale, (ones, ones, jnp.float32(1)))
        return u @ (kernel * cost) @ v

    points = rng().random((2, n, 64, 2), "f4")
    return f, (*points, np.exp(rng(1).uniform(-3.9, -0.5, n)).astype("f4"))


@case(16, 2048, may_differ=0.02)
def policy_rollout(n: int) -> Problem:
    """A pole on a cart, pushed by a shared float32 network of 4, 128, 128 and 1 units, until it falls."""
    policy = network(4, 128, 128, 1)

    def f(start: Array, gain: Array) -> Array:
        def step(state: State) -> State:
            (_, v, angle, spin), count = state
            push = 2 * policy(state[0])[0] + gain * (angle + spin / 4)
            turn = 15 * jnp.sin(angle) - 1.5 * jnp.cos(angle) * push
            return state[0] + 0.02 * jnp.stack([v, push, spin, turn]), count + 1

        def upright(state: State) -> Array:
            return (jnp.abs(state[0][2]) < 0.2) & (jnp.abs(state[0][0]) < 2.4) & (state[1] < 300)

        return lax.while_loop(upright, step, (start, 0))[1]

    return f, (rng().uniform(-0.05, 0.05, (n, 4)).astype("f4"), rng(1).uniform(0, 14, n).astype("f4"))


@case(8, 512, rtol=1e-4)
def box_qp(n: int) -> Problem:
    """A barrier method on a 40 by 40 quadratic programme of each element's own."""

    def f(hessian: Array, slope: Array) -> Array:
        def newton(state: State) -> State:
            x, weight, _ = state
            gradient = hessian @ x + slope + weight * (1 / (1 - x) - 1 / (1 + x))
            curvature = hessian + jnp.diag(weight * (1 / (1 - x) ** 2 + 1 / (1 + x) ** 2))
            change = -jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(curvature), gradient)
            room = (0.95 * (1 - jnp.sign(change) * x) / jnp.abs(change)).min()
            return x + jnp.minimum(1, room) * change, jnp.where(room > 1, weight / 10, weight), room

        return lax.while_loop(lambda state: state[1] > 2e-6, newton, (jnp.zeros(40), 1.0, 0.0))[0]

    root = rng().normal(size=(n, 40, 40))
    slopes = rng(1).normal(size=(n, 40)) * rng(2).uniform(0, 3, (n, 1))
    return f, (root @ root.transpose(0, 2, 1) / 40 + np.eye(40), slopes)


@case(8, 1024)
def flood_fill(n: int) -> Problem:
    """Grows a region in a 32 by 32 grid of booleans until it stops."""

    def f(free: Array) -> Array:
        def grow(state: State) -> State:
            padded = jnp.pad(state[0], 1)
            near = padded[:-2, 1:-1] | padded[2:, 1:-1] | padded[1:-1, :-2] | padded[1:-1, 2:]
            region = state[0] | (near & free)
            return region, (region != state[0]).any()

        return lax.while_loop(lambda state: state[1], grow, (jnp.zeros((32, 32), bool).at[16, 16].set(True), True))[0]

    return f, (rng().random((n, 32, 32)) < 0.6,)


@case(8, 512, rtol=1e-4)
def deconvolve(n: int) -> Problem:
    """Richardson-Lucy on 256 points, by FFT, until the change is small."""
    blur = np.exp(-((np.fft.fftfreq(256) * 256) ** 2) / 8)
    transfer = np.fft.rfft(blur / blur.sum())

    def smear(x: Array) -> Array:
        return jnp.fft.irfft(jnp.fft.rfft(x) * transfer)

    def f(seen: Array, tolerance: Array) -> Array:
        def sharpen(state: State) -> State:
            factor = smear(seen / smear(state[0]))
            return state[0] * factor, jnp.abs(factor - 1).mean()

        return lax.while_loop(lambda state: state[1] > tolerance, sharpen, (seen, 1.0))[0]

    return f, (np.asarray(smear(0.1 + rng().random((n, 256)) ** 8)), np.exp(rng(1).uniform(-7, -3, n)))


@case(256, 16384)
def clip_rows(n: int) -> Problem:
    """A cheap branch on rows of 256 float32 values."""

    def f(row: Array) -> Array:
        norm = jnp.linalg.norm(row)
        return lax.cond(norm > 16, lambda: row * (16 / norm), lambda: row)

    return f, (rng().normal(size=(n, 256)).astype("f4"),)


@case(1, 4, rtol=1e-6)
def few_chains(n: int) -> Problem:
    """A scalar Metropolis chain of 20,000 steps."""

    def f(key: Array) -> Array:
        def step(x: Array, key: Array) -> State:
            move, accept = jax.random.uniform(key, (2,))
            new = x + 2 * move - 1
            return lax.cond(jnp.log(accept) < (x * x - new * new) / 2, lambda: new, lambda: x), None

        return lax.scan(step, 0.0, jax.random.split(key, 20_000))[0]

    return f, (keys(n),)


def relax(n: int) -> Problem:
    """Jacobi's method for a screened Poisson equation on 128 by 128 points, which takes some thousands of sweeps."""

    def f(source: Array) -> Array:
        def sweep(state: State) -> State:
            padded = jnp.pad(state[0], 1)
            new = (padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:] + source) / 4.01
            return new, jnp.abs(new - state[0]).max()

        return lax.while_loop(lambda state: state[1] > 1e-6, sweep, (jnp.zeros_like(source), 1.0))[0]

    return f, (rng().random((n, 128, 128)),)


# Their elements take about equally long, so that no core waits for a straggler.
HEAVY: dict[str, Make] = {"relax": relax, "nuts_regression": nuts_regression}
