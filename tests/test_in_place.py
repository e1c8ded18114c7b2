"""A step that changes a few entries of a large state updates it where it lies, if XLA can donate it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jax_lanes as lanes
from jax_lanes._map.strategies import native as engine
from map_support import assert_same, forcing, native, reference

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="only the CPU engine updates in place")
COUNT, SIDE = 19, 40


@pytest.fixture(scope="module", autouse=True)
def _along():
    with forcing("along"):
        yield


def states(dtype="float32"):
    return jnp.asarray(np.random.default_rng(0).integers(0, 5, (2, COUNT, SIDE, SIDE)).astype(dtype))


def donations(f, *xs):
    return jax.jit(f).lower(*xs).as_text().count("#stablehlo.output_operand_alias")


STEPS = {
    "entries": lambda a, b, k: (a.at[k, 1].add(b[k, 2]), b.at[0, k].set(a[k, 1])),
    "rows from each other": lambda a, b, k: (a.at[k].set(b[k]), b.at[k].set(a[k])),
    "a row from itself": lambda a, b, k: (a.at[k].set(a[:, k]), b),
    "swapped": lambda a, b, k: (b.at[k, k].set(9), a),
    "in a branch": lambda a, b, k: lax.cond(k % 2 == 0, lambda: (a.at[k].set(7), b), lambda: (b.T, a)),
    "reset": lambda a, b, k: (jnp.where(k % 3 == 0, jnp.cumsum(b, 0), a.at[k, 0].set(1)), b.at[k, 0].add(1)),
    "in a loop": lambda a, b, k: (lax.fori_loop(0, k, lambda i, x: x.at[i + 1].add(x[i] + a[i, 0]), a), b),
    "old contents read last": lambda a, b, k: (c := lax.fori_loop(0, k, lambda i, x: x.at[i].set(i), a), b, c - a),
    "given twice": lambda a, b, k: (a.at[k, 0].set(8), b, a.at[0, k].set(6), a),
    "through a routine": lambda a, b, k: (
        c := a.at[k].add(1),
        b,
        jnp.fft.fft(c).real[:, 0].round(),
        jnp.linalg.qr(b)[1][0, 0],
    ),
}


@pytest.mark.parametrize("name", STEPS)
def test_values_are_the_same_whether_or_not_the_state_is_donated(name):
    def step(a, b):
        return native(STEPS[name], a, b, jnp.arange(COUNT))

    a, b = states()
    want = reference(STEPS[name], a, b, jnp.arange(COUNT))
    assert donations(step, a, b) == 2
    assert_same(jax.jit(step)(a, b), want, rtol=1e-5)
    assert_same((a, b), tuple(states()))
    assert_same(jax.jit(step, donate_argnums=(0, 1))(a, b), want, rtol=1e-5)


def test_one_array_may_be_two_operands():
    f, a = STEPS["rows from each other"], states()[0]
    got = jax.jit(lambda a: native(f, a + 1, a + 1, jnp.arange(COUNT)))(a)
    assert_same(got, reference(f, a + 1, a + 1, jnp.arange(COUNT)))


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "complex64"])
def test_the_state_of_a_scan_needs_no_second_buffer(dtype):
    def step(board, k):
        return lax.cond(board[k, 0] == 0, lambda: board.at[k, 0].set(True), lambda: board.at[0, k].set(False))

    def play(mapper, boards):
        return lax.fori_loop(0, 30, lambda t, boards: mapper(step, boards, (jnp.arange(COUNT) + t) % SIDE), boards)

    boards = states(dtype)[0]
    want = play(reference, boards)
    compiled = jax.jit(lambda boards: play(native, boards), donate_argnums=0).lower(boards).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < boards.nbytes / 2
    assert_same(compiled(boards), want)


def test_a_state_that_elements_share_is_not_donated():
    def step(a):
        return lanes.vmap(lambda k: lanes.vmap(lambda a: a.at[k, 0].set(7), engine="native")(a))(jnp.arange(3))

    a = states()[0]
    assert donations(step, a) == 0
    assert_same(jax.jit(step)(a), jax.vmap(lambda k: a.at[:, k, 0].set(7))(jnp.arange(3)))


def test_any_operand_may_be_aliased_to_any_result(monkeypatch):
    """A stored call must stay right under a later compiler, which may name other updates."""
    monkeypatch.setattr(engine, "_donations", lambda *_: {0: 1, 1: 0})
    f, (a, b) = STEPS["rows from each other"], states()
    want = reference(f, a, b, jnp.arange(COUNT))
    assert_same(jax.jit(lambda a, b: native(f, a, b, jnp.arange(COUNT)), donate_argnums=(0, 1))(a, b), want)
