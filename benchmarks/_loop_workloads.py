"""Loops of science and statistics, on one element or a few. They need `jax_enable_x64`."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array, lax
from jax.experimental import sparse

import _array_workloads
from _array_workloads import Case, Problem, rng
from _workloads import keys

CASES: dict[str, Case] = {}
case = functools.partial(_array_workloads.case, table=CASES)


def normal(*shape: int, dtype: str = "f4", seed: int = 0) -> np.ndarray:
    return rng(seed).normal(size=shape).astype(dtype)


@case(4, rtol=1e-6)
def fill_series(n: int) -> Problem:
    """A loop fills a long array entry by entry."""

    def f(rate: Array) -> Any:
        def step(k: Array, u: Array) -> Any:
            return u.at[k + 1].set(u[k] + 0.01 * (1 - (rate + 0.3j) * u[k]))

        return lax.fori_loop(0, 39_999, step, jnp.zeros(40_000, complex))

    return f, (rng().uniform(0.1, 1, n),)


@case(1)
def table_walk(n: int) -> Problem:
    """A scalar loop walks a long shared table until it passes a mark."""
    table = jnp.arange(300_000)

    def f(mark: Array) -> Any:
        return lax.while_loop(lambda s: s[0] < mark, lambda s: (jnp.maximum(s[0], table[s[1]]), s[1] + 1), (0, 0))[1]

    return f, (np.full(n, 299_000),)


@case(1)
def attitude(n: int) -> Problem:
    """20,000 steps with a 3 by 3 matrix as the state."""

    def f(spins: Array) -> Any:
        def step(frame: Array, w: Array) -> Any:
            turn = jnp.eye(3) + jnp.cross(jnp.eye(3), w) / 1000
            frame = frame @ turn
            return frame, frame[0, 0]

        return lax.scan(step, jnp.eye(3), spins)

    return f, (normal(n, 20_000, 3, dtype="f8"),)


@case(16, rtol=1e-3)
def two_experts(n: int) -> Problem:
    """A branch picks one of two shared 256 by 256 matrices."""
    a, b = jnp.asarray(normal(256, 256)), jnp.asarray(normal(256, 256, seed=1))
    return (lambda x: lax.cond(x[0] > 0, lambda: a @ x, lambda: b @ x)), (normal(n, 256, seed=2),)


@case(1, rtol=1e-3)
def resample_gradient(n: int) -> Problem:
    """The gradient of bilinear resampling by the image."""

    def f(image: Array, places: Array) -> Any:
        return jax.grad(lambda image: (jax.scipy.ndimage.map_coordinates(image, list(places), 1) ** 2).sum())(image)

    return f, (normal(n, 100, 100), rng(1).uniform(0, 99, (n, 2, 30_000)).astype("f4"))


def leapfrog(density: Any, position: Array, size: float, steps: int) -> Array:
    slope = jax.grad(density)

    def step(state: Any, _: Any) -> Any:
        position, momentum = state
        momentum = momentum + size * slope(position)
        return (position + size * momentum, momentum), None

    return lax.scan(step, (position, jnp.ones_like(position)), length=steps)[0][0]


def hermitian(seed: int, size: int) -> Array:
    a = rng(seed).normal(size=(size, size)) + 1j * rng(seed + 50).normal(size=(size, size))
    return jnp.asarray((a + a.conj().T) / np.sqrt(8 * size))


@case(1, 4)
def tall_glm(n: int) -> Problem:
    """Twenty leapfrog steps of a logistic regression on a shared 20,000 by 50 design."""
    x = jnp.asarray(rng().normal(size=(20_000, 50)))
    y = jnp.asarray(rng(1).random(20_000) < 0.5, float)

    def density(beta: Array) -> Array:
        logits = x @ beta
        return (y * logits - jax.nn.softplus(logits)).sum() - beta @ beta / 2

    return lambda start: leapfrog(density, start, 1e-3, 20), (rng(2).normal(size=(n, 50)) / 20,)


@case(1, 4)
def dense_gp(n: int) -> Problem:
    """Five leapfrog steps on the three hyperparameters of a Gaussian process on 300 points."""
    t = np.sort(rng().uniform(0, 10, 300))
    t, y = jnp.asarray(t), jnp.asarray(np.sin(t) + rng(1).normal(size=300) / 5)

    def density(logs: Array) -> Array:
        height, width, noise = jnp.exp(logs)
        covariance = height * jnp.exp(-(((t[:, None] - t) / width) ** 2) / 2) + noise * jnp.eye(300)
        return jax.scipy.stats.multivariate_normal.logpdf(y, jnp.zeros(300), covariance)

    return lambda start: leapfrog(density, start, 0.01, 5), (np.array([0, 0, -3]) + rng(2).normal(size=(n, 3)) / 5,)


@case(1, 4)
def radon(n: int) -> Problem:
    """Five hundred leapfrog steps on NumPyro's hierarchical regression: 919 rows, sorted by their 85 counties."""
    import numpyro
    import numpyro.distributions as dist

    county, floor = np.sort(rng().integers(0, 85, 919)), 1.0 * (rng(1).random(919) < 0.2)
    level = rng(2).normal(1.5, 0.3, 85)[county] - 0.7 * floor + rng(3).normal(0, 0.7, 919)

    def model() -> None:
        means = numpyro.sample("means", dist.Normal(jnp.zeros((2, 1)), 5))
        scales = jnp.exp(numpyro.sample("logs", dist.Normal(jnp.zeros(3), 1)))
        base, slope = means + scales[:2, None] * numpyro.sample("offsets", dist.Normal(jnp.zeros((2, 85)), 1))
        with numpyro.plate("rows", 919):
            numpyro.sample("level", dist.Normal(base[county] + slope[county] * floor, scales[2]), obs=level)

    def density(p: Array) -> Array:
        values = {"means": p[:2, None], "logs": p[2:5], "offsets": p[5:].reshape(2, 85)}
        return numpyro.infer.util.log_density(model, (), {}, values)[0]

    return lambda start: leapfrog(density, start, 1e-4, 500), (rng(4).normal(size=(n, 175)) / 10,)


def laplacian(side: int) -> Any:
    line = scipy.sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (side, side))
    return scipy.sparse.kronsum(line, line).tocsr()


@case(1, 8)
def compressed_diffusion(n: int) -> Problem:
    """A hundred steps of diffusion with a shared BCSR Laplacian on a grid of 64 by 64."""
    matrix = sparse.BCSR.from_scipy_sparse(laplacian(64))
    return lambda u: lax.fori_loop(0, 100, lambda _, u: u - matrix @ u / 8, u), (rng().random((n, 4096)),)


@case(1, 8, rtol=1e-4)
def sparse_poisson(n: int) -> Problem:
    """Conjugate gradients with a shared BCOO Laplacian on a grid of 64 by 64."""
    matrix = sparse.BCOO.from_scipy_sparse(laplacian(64))
    return lambda b: jax.scipy.sparse.linalg.cg(lambda v: matrix @ v, b, tol=1e-8)[0], (rng().random((n, 4096)),)


@case(256, rtol=1e-4)
def stability_edge(n: int) -> Problem:
    """Bisects for the coupling at which a community of 6 species loses stability, by eigvals."""

    def f(links: Array) -> Any:
        def halve(ends: Array) -> Array:
            middle = ends.mean()
            stable = jnp.linalg.eigvals(middle * links - jnp.diag(jnp.arange(1.0, 7))).real.max() < 0
            return jnp.where(stable, ends.at[0].set(middle), ends.at[1].set(middle))

        return lax.while_loop(lambda ends: ends[1] - ends[0] > 1e-6 * ends[1], halve, jnp.array([0.0, 50.0]))[0]

    return f, (rng().normal(size=(n, 6, 6)),)


@case(4)
def quantum_pulse(n: int) -> Problem:
    """Twenty slices of a control pulse on five qubits, each by the expm of a complex 32 by 32 matrix."""
    drift, drive = hermitian(0, 32), hermitian(1, 32)

    def f(pulse: Array) -> Any:
        def step(state: Any, height: Array) -> Any:
            return jax.scipy.linalg.expm(-1j * (drift + height * drive)) @ state, None

        return jnp.abs(lax.scan(step, jnp.zeros(32, complex).at[0].set(1), pulse)[0]) ** 2

    return f, (rng().normal(size=(n, 20)),)


@case(4)
def mean_field(n: int) -> Problem:
    """A self-consistent field on 48 sites: eigh of a complex matrix until the density settles."""
    hopping = hermitian(0, 48)

    def f(repulsion: Array) -> Any:
        def step(state: Any) -> Any:
            levels, orbitals = jnp.linalg.eigh(hopping + repulsion * jnp.diag(state[0]))
            density = jnp.abs(orbitals) ** 2 @ jax.nn.sigmoid(-10 * (levels - repulsion / 2))
            return (state[0] + density) / 2, jnp.abs(density - state[0]).max()

        return lax.while_loop(lambda state: state[1] > 1e-6, step, (jnp.full(48, 0.5), 1.0))[0]

    return f, (np.linspace(0.2, 2, n),)


@case(256)
def bootstrap_quantiles(n: int) -> Problem:
    """Resamples 2,000 values and takes their quartiles."""
    data = jnp.asarray(rng().lognormal(size=2000))
    return lambda key: jnp.quantile(jax.random.choice(key, data, (2000,)), jnp.array([0.25, 0.5, 0.75])), (keys(n),)


@case(1, 64)
def rank_correlation(n: int) -> Problem:
    """Spearman's coefficient of two series of 5,000 values."""

    def f(series: Array) -> Array:
        return jnp.corrcoef(jnp.argsort(jnp.argsort(series)))[0, 1]

    return f, (normal(n, 2, 5000, dtype="f8"),)


@case(1, 16)
def interpolation(n: int) -> Problem:
    """Finds 10,000 points among 1,000 shared knots."""
    knots = jnp.asarray(np.sort(normal(1000, dtype="f8")))
    return lambda points: jnp.searchsorted(knots, points), (normal(n, 10_000, dtype="f8", seed=1),)


@case(1, 16)
def best_path(n: int) -> Problem:
    """Viterbi's algorithm with 16 states, forward and back over 5,000 steps."""
    moves = jnp.asarray(normal(16, 16, dtype="f8"))

    def f(scores: Array) -> Array:
        def forward(best: Array, score: Array) -> tuple[Array, Array]:
            options = best[:, None] + moves
            return options.max(0) + score, options.argmax(0)

        best, came = lax.scan(forward, jnp.zeros(16), scores)
        return lax.scan(lambda state, came: (came[state], state), best.argmax(), came, reverse=True)[1]

    return f, (normal(n, 5000, 16, dtype="f8", seed=1),)


@case(32, rtol=1e-3)
def pooled_gradients(n: int) -> Problem:
    """Each example's gradient of a convolution, a pooling by max and a depthwise convolution."""

    def convolve(x: Array, kernel: Array) -> Array:
        numbers, groups = ("NHWC", "HWIO", "NHWC"), x.shape[-1] // kernel.shape[2]
        return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, numbers, groups)

    def loss(kernels: tuple[Array, Array], image: Array) -> Array:
        features = jax.nn.relu(convolve(image[None], kernels[0]))
        pooled = lax.reduce_window(features, -np.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        return jnp.tanh(convolve(pooled, kernels[1])).mean()

    kernels = tuple(jnp.asarray(normal(3, 3, 1, 16, seed=seed) / 3) for seed in (1, 2))
    return lambda image: jnp.stack(jax.grad(loss)(kernels, image)), (normal(n, 28, 28, 1),)


@case(4)
def particle_filter(n: int) -> Problem:
    """A bootstrap filter for stochastic volatility: 4,096 particles, 100 steps, multinomial resampling."""
    returns = jnp.asarray(rng().normal(size=100))

    def f(key: Array) -> Any:
        def step(particles: Array, inputs: Any) -> Any:
            move, pick = jax.random.split(inputs[0])
            particles = 0.95 * particles + 0.3 * jax.random.normal(move, (4096,))
            logs = jax.scipy.stats.norm.logpdf(inputs[1], 0, jnp.exp(particles / 2))
            return jax.random.choice(pick, particles, (4096,), p=jax.nn.softmax(logs)), jax.nn.logsumexp(logs)

        return lax.scan(step, jnp.zeros(4096), (jax.random.split(key, 100), returns))[1].sum()

    return f, (keys(n),)


@case(2)
def spectral_flow(n: int) -> Problem:
    """Twenty pseudo-spectral steps of two-dimensional turbulence on 128 by 128 points."""
    kx, ky = np.meshgrid(np.fft.fftfreq(128, 1 / 128), np.fft.rfftfreq(128, 1 / 128), indexing="ij")
    squares = np.maximum(kx**2 + ky**2, 1)

    def f(vorticity: Array) -> Any:
        def step(w: Array, _: Any) -> Any:
            u, v, wx, wy = (jnp.fft.irfft2(1j * a) for a in (ky * w / squares, -kx * w / squares, kx * w, ky * w))
            return (w - 0.01 * (squares < 42**2) * jnp.fft.rfft2(u * wx + v * wy)) / (1 + 1e-5 * squares), None

        return jnp.fft.irfft2(lax.scan(step, jnp.fft.rfft2(vorticity), length=20)[0])

    return f, (rng().normal(size=(n, 128, 128)),)


@case(2, rtol=1e-3)
def brusselator(n: int) -> Problem:
    """diffrax's Kvaerno5 on a reaction and diffusion in 128 unknowns, with a dense Jacobian."""
    import diffrax

    def field(t: Array, y: Array, feed: Array) -> Array:
        u, v = y[:64], y[64:]
        spread = lambda w, edge: 84.5 * jnp.diff(jnp.pad(w, 1, constant_values=edge), 2)  # noqa: E731
        return jnp.concatenate([1 + u * u * v - (feed + 1) * u + spread(u, 1.0), feed * u - u * u * v + spread(v, 3.0)])

    def f(feed: Array) -> Any:
        start = jnp.concatenate([1 + jnp.sin(jnp.linspace(0, 2 * np.pi, 64)), jnp.full(64, 3.0)])
        control = diffrax.PIDController(1e-4, 1e-4)
        return diffrax.diffeqsolve(
            diffrax.ODETerm(field), diffrax.Kvaerno5(), 0.0, 2.0, 1e-3, start, feed, stepsize_controller=control
        ).ys[0]

    return f, (np.linspace(2.8, 3.2, n),)


@case(1, 8, rtol=1e-3)
def robertson(n: int) -> Problem:
    """diffrax's Kvaerno5 on Robertson's three reactions."""
    import diffrax

    def field(t: Array, y: Array, k: Array) -> Array:
        a, b, c = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
        return jnp.stack([c - a, a - b - c, b])

    def f(k: Array) -> Any:
        control, start = diffrax.PIDController(1e-8, 1e-8), jnp.array([1.0, 0, 0])
        return diffrax.diffeqsolve(
            diffrax.ODETerm(field), diffrax.Kvaerno5(), 0.0, 100.0, 2e-4, start, k, stepsize_controller=control
        ).ys[0]

    return f, (np.array([0.04, 3e7, 1e4]) * rng().uniform(0.5, 2, (n, 3)),)
