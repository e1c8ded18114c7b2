"""The engine on hard matrices, short of memory, under Ctrl-C, and beside data or work that no element reaches."""

import functools
import os
import subprocess
import sys
import textwrap

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jax_lanes as lanes

native = functools.partial(lanes.vmap, engine="native")
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc and sends signals")
PREAMBLE = """
import functools, os, resource, signal, threading, time
import jax, jax.numpy as jnp, numpy as np, pytest
from jax import lax
import jax_lanes as lanes
native = functools.partial(lanes.vmap, engine="native")
def status(key):
    with open("/proc/self/status") as lines:
        return next(int(line.split()[1]) << 10 for line in lines if line.startswith(key))
"""


pytestmark = pytest.mark.bits(32)


def run_apart(source):
    """Runs the source in another interpreter, since a failure would end or hang this one."""
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "JAX_PLATFORMS": "cpu", "JAX_ENABLE_X64": "0"}
    command = [sys.executable, "-c", PREAMBLE + textwrap.dedent(source)]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stderr


def hard_matrices(size, dtype):
    """Symmetric ones: of low rank, with repeated values, with entries of all magnitudes, and at the range's ends."""
    random, limits = np.random.default_rng(size), np.finfo(dtype)
    matrices = []
    for _ in range(12):
        flags, basis = random.integers(0, 2, size), np.linalg.qr(random.normal(size=(size, size)))[0]
        links, dense = np.diag(limits.tiny ** random.random(size - 1), 1), random.uniform(-1, 1, (size, size))
        matrices += [np.outer(flags, flags), basis * random.integers(0, 3, size) @ basis.T]
        matrices += [links + np.diag(limits.tiny ** random.random(size))]
        matrices += [dense * limits.tiny * 1e5, dense * (limits.max / 2 / size)]
    matrices = np.array(matrices, dtype)
    matrices[abs(matrices) < limits.tiny] = 0
    return np.triu(matrices) + np.triu(matrices, 1).mT


def assert_decomposes(matrices, u, values, vt):
    tolerance = 10 * max(matrices.shape[1:]) * np.finfo(matrices.dtype).eps
    unit = np.maximum(abs(matrices).max(axis=(1, 2), keepdims=True), np.finfo(matrices.dtype).tiny).astype(float)
    u, values, vt = (np.asarray(part, float) for part in (u, values, vt))
    assert abs(u * (values[:, None] / unit) @ vt - matrices / unit).max() < tolerance
    assert all(abs(side.mT @ side - np.eye(side.shape[2])).max() < tolerance for side in (u, vt.mT))


@pytest.mark.parametrize(("size", "dtype"), [(4, np.float64), (50, np.float32), (130, np.float32)])
def test_hard_matrices_have_spectra(size, dtype):
    matrices = hard_matrices(size, dtype)
    with jax.enable_x64(dtype == np.float64):
        values, vectors = native(jnp.linalg.eigh)(matrices)
        assert_decomposes(matrices, vectors, values, vectors.mT)
        u, values, vt = native(jnp.linalg.svd)(matrices)
        assert_decomposes(matrices, u, values, vt)
        alone, values = np.asarray(native(jnp.linalg.svdvals)(matrices)), np.asarray(values)
    assert (abs(alone - values) <= 1e3 * np.finfo(dtype).eps * values[:, :1]).all()


def test_graded_bands_have_singular_values():
    size, random = 30, np.random.default_rng(0)
    band = abs(np.arange(size)[:, None] - np.arange(size)) <= 1
    matrices = (band * 1e-37 ** random.random((1000, size, size))).astype(np.float32)
    matrices = np.triu(matrices) + np.triu(matrices, 1).mT
    values, want = np.asarray(native(jnp.linalg.svdvals)(matrices)), np.linalg.svdvals(matrices)
    assert (abs(values - want) <= 1e-5 * want[:, :1]).all()
    assert_decomposes(matrices, *native(jnp.linalg.svd)(matrices))


def test_a_large_matrix_may_repeat_its_singular_values():
    random = np.random.default_rng(0)
    left, right = np.linalg.qr(random.normal(size=(2, 8, 270, 270)))[0]
    values = np.sort(random.integers(0, 3, (8, 270)))[:, ::-1]
    matrices = left * values[:, None] @ right
    with jax.enable_x64(True):
        assert_decomposes(matrices, *native(jnp.linalg.svd)(matrices))
        np.testing.assert_allclose(native(jnp.linalg.svdvals)(matrices), values, atol=1e-12)


@pytest.mark.parametrize(("shape", "is_full"), [((3000, 30), False), ((30, 3000), False), ((30, 90), True)])
def test_nearly_equal_columns_keep_their_singular_values(shape, is_full):
    matrices = (1 + 1e-3 * np.random.default_rng(0).normal(size=(2, *shape))).astype(np.float32)
    u, values, vt = native(lambda a: jnp.linalg.svd(a, full_matrices=is_full))(matrices)
    np.testing.assert_allclose(values, np.linalg.svdvals(matrices.astype(float)), rtol=1e-2)
    assert_decomposes(matrices, u, values, vt[:, :30])
    vt = np.asarray(vt)  # On a GPU, JAX would round the factors.
    np.testing.assert_allclose(vt @ vt.mT - np.eye(vt.shape[1]), 0, atol=1e-4)


@pytest.mark.parametrize("size", [4, 40])
def test_an_infinite_variance_drops_its_equation(size):
    def solve(variances):
        a, b = 1 + jnp.diag(variances), jnp.ones((size, 3))
        return jax.scipy.linalg.solve(a, b, assume_a="pos"), jnp.linalg.solve(a, b)

    variances = np.where(np.eye(size) + np.eye(size, k=2), np.inf, 2).astype(np.float32)
    want = np.isfinite(variances) / (2 + np.isfinite(variances).sum(axis=1, keepdims=True))
    for got in native(solve)(variances):
        np.testing.assert_allclose(got[..., 0], want, atol=1e-5)


def test_any_byte_but_zero_is_true():
    raw = np.tile(np.array([0, 1, 2, 128, 255], np.uint8), (20, 8))
    flags, want = raw.view(bool), (raw != 0).astype(np.uint8)
    for got in native(lambda b, u: (b.view(jnp.uint8), u.view(bool).view(jnp.int8), 1 - (~b).view(jnp.uint8)))(
        flags, raw
    ):
        np.testing.assert_array_equal(got, want)
    rows = np.arange(3 * 40, dtype=np.float32).reshape(3, 40)
    for mode, choices in [("raise", rows), ("wrap", list(rows[:2])), ("clip", [0.5, rows[1], rows[2, :1]])]:
        np.testing.assert_array_equal(lanes.choose(flags, choices, mode=mode), np.choose(want, choices))


def test_nan_beyond_every_last_step_stays_out_of_a_gradient():
    def loss(weights, steps):
        def step(k, state):
            return lax.cond(k < steps, lambda: jnp.sin(state + inputs[k] @ weights), lambda: state)

        return lax.fori_loop(0, 10, step, jnp.zeros(20)).sum()

    inputs, weights = jnp.linspace(-1, 1, 200).reshape(10, 20).at[6:].set(jnp.nan), jnp.full((20, 20), 0.05)
    steps = jnp.arange(30) % 7
    got = jax.grad(lambda w: native(loss, (None, 0))(w, steps).sum())(weights)
    want = jax.grad(lambda w: lax.map(lambda n: loss(w, n), steps).sum())(weights)
    np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-4, equal_nan=False)


def test_a_loop_with_a_long_invariant_takes_its_own_steps():
    def f(x, limit):
        def step(state):
            return state[0] + 1, state[1] + jnp.cos(x[:, None] * x).mean(axis=0)

        return lax.while_loop(lambda state: state[1].max() < limit, step, (0, x))

    xs, limits = jnp.linspace(0, 1, 4 * 600).reshape(4, 600), jnp.array([0.0, 1.0, 0.5, 4.0])
    for got, want in zip(native(f)(xs, limits), jax.vmap(f)(xs, limits), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5)


@needs_linux
def test_memory_is_bounded_and_its_lack_is_an_error():
    run_apart("""
        total = lambda w, xs: native(lambda x: jnp.sin(w @ x).sum())(xs).sum()
        args = jnp.zeros((2, 500_000)), jnp.ones((12, 500_000))
        gradient = jax.jit(jax.grad(total)).lower(*args).compile()
        before = status("VmHWM")
        assert (np.asarray(gradient(*args)) == 12).all()
        assert status("VmHWM") - before < 30 * args[0].nbytes

        ramp = lambda x, *shape: x + (jnp.arange(np.prod(shape)) & 15).reshape(shape)
        for f in (
            lambda x: jnp.linalg.svdvals(ramp(x, 500_000, 40))[0],
            lambda x: abs(jnp.fft.fft(ramp(x, 1_000_003))).max(),
        ):
            xs = jnp.ones(1)
            run = jax.jit(native(f)).lower(xs).compile()
            limits, used, failures = resource.getrlimit(resource.RLIMIT_AS), status("VmSize"), 0
            while True:
                resource.setrlimit(resource.RLIMIT_AS, (used + ((failures + 1) << 25), limits[1]))
                try:
                    assert run(xs).block_until_ready()[0] > 0
                    break
                except (jax.errors.JaxRuntimeError, ValueError) as error:
                    assert "RESOURCE_EXHAUSTED" in str(error)
                    failures += 1
            resource.setrlimit(resource.RLIMIT_AS, limits)
            assert failures > 0
    """)


@needs_linux
def test_long_work_is_skipped_or_stopped():
    run_apart("""
        xs = jnp.ones((2, 1_000_000))
        pairs = lambda x: jnp.cos(x[:, None] - x).sum()
        idle = lambda x: lax.while_loop(lambda s: s < 0, lambda s: s + pairs(x), x[0])
        assert native(idle)(xs).tolist() == [1, 1]

        run = jax.jit(lambda xs: jnp.sin(native(pairs)(xs + 1)).sum()).lower(xs).compile()
        def interrupt(start):
            result = run(xs)
            busy = time.process_time() + 0.2
            while time.process_time() < busy:  # The call must have begun, however loaded the machine is.
                time.sleep(0.02)
            start()
            time.sleep(0.2)
            with pytest.raises(KeyboardInterrupt):
                os.kill(os.getpid(), signal.SIGINT)
                time.sleep(10)
            with pytest.raises(jax.errors.JaxRuntimeError, match="CANCELLED"):
                result.block_until_ready()

        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
        interrupt(lambda: None)
        # A notebook ignores the signal between cells, and sets Python's handler anew for each.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        interrupt(lambda: signal.signal(signal.SIGINT, signal.default_int_handler))
    """)
