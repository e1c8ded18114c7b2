"""A reduction over the batch holds no more than a slice of results, and gives what it gives after `jax.vmap`."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jax_lanes as lanes
from jax_lanes._map import fusion
from jax_lanes._map.run import reductions
from map_support import assert_same, halve

MIB = 1 << 20


def wave(x, points=40):
    grid = jnp.linspace(0, 1, points)
    return lax.cond(x > 7, lambda: jnp.sin(halve(x) * grid), lambda: x * grid)


def weighted(vmap, f, xs):
    ys, weights = vmap(lambda x: (f(x), halve(x)))(xs)
    return (weights[:, None] * ys).sum(0) / weights.sum(), weights


JOBS = {
    "sum": lambda vmap, f, xs: vmap(f)(xs).sum(0),
    "mean of all": lambda vmap, f, xs: vmap(f)(xs).mean(),
    "least and greatest": lambda vmap, f, xs: (lambda ys: (ys.min(0), jnp.max(ys, 0, keepdims=True)))(vmap(f)(xs)),
    "two moments": lambda vmap, f, xs: (lambda ys: (ys.mean(0), (ys**2).mean(0)))(vmap(f)(xs)),
    "squared errors": lambda vmap, f, xs: ((vmap(f)(xs) - f(xs[3])) ** 2).sum(1),
    "masked": lambda vmap, f, xs: jnp.where(xs[:, None] > 9, vmap(f)(xs), 0).sum(0),
    "counted": lambda vmap, f, xs: (vmap(f)(xs) > 0.51).sum(0),
    "of integers": lambda vmap, f, xs: vmap(lambda x: -(9 * f(x)).astype("int8") - 1)(xs).max(0),
    "weighted by a result": weighted,
    "along the last axis": lambda vmap, f, xs: vmap(f, out_axes=1)(xs).max(1),
    "after a jit": lambda vmap, f, xs: jax.jit(vmap(f))(xs).sum(0),
    "of a tree": lambda vmap, f, xs: jax.tree.map(jnp.sum, vmap(lambda x: {"a": f(x), "b": f(x + 1)})(xs)),
    "over a grid": lambda vmap, f, xs: vmap(vmap(f))(xs.reshape(5, -1)).min((0, 1)),
    "over part of a grid": lambda vmap, f, xs: vmap(vmap(f))(xs.reshape(5, -1)).sum(1),
    "rectified": lambda vmap, f, xs: jax.nn.softplus(jax.nn.relu(vmap(f)(xs))).mean(0),
    "checkpointed": lambda vmap, f, xs: jax.checkpoint(vmap(f))(xs).sum(0),
    "of some columns": lambda vmap, f, xs: (lambda ys: (ys[:, 3:].sum(0), ys[:, 7].max()))(vmap(f)(xs)),
    "in blocks": lambda vmap, f, xs: vmap(f)(xs).reshape(len(xs), 4, -1).max((0, 2)),
    "in a scan": lambda vmap, f, xs: lax.scan(lambda s, _: (s + 1, vmap(f)(xs + s).max(0)), 0.0, length=2),
}


@pytest.fixture
def _all_large(monkeypatch):
    monkeypatch.setattr(fusion, "LARGE_BYTES", 1000)
    monkeypatch.setattr(reductions, "LARGE_BYTES", 1000)


def temporaries(f, *xs):
    return jax.jit(f).lower(*xs).compile().memory_analysis().temp_size_in_bytes


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="a GPU takes larger slices")
@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_memory_is_bounded(job):
    xs = jax.ShapeDtypeStruct((40_000,), "float32")
    assert temporaries(lambda xs: job(lanes.vmap, lambda x: wave(x, 5000), xs), xs) < 40 * MIB


@pytest.mark.usefixtures("_all_large")
@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_values_are_those_of_jax_vmap(job):
    xs = jnp.linspace(0.5, 30, 5 * 37)
    run = jax.jit(lambda xs: job(lanes.vmap, wave, xs))
    if jax.default_backend() == "cpu":  # A GPU takes larger slices.
        assert not re.search(r"\[(185|5,37),40\]", run.lower(xs).compile().as_text())
    assert_same(run(xs), job(jax.vmap, wave, xs), rtol=1e-5)


@pytest.mark.usefixtures("_all_large")
@pytest.mark.parametrize(
    "after",
    [lambda ys: (ys - ys.mean(0)).max(0), lambda ys: (ys, ys.sum(0)), lambda ys: ys[::2].sum(0), lambda ys: ys.T + 1],
    ids=["two passes", "kept", "sliced", "turned"],
)
def test_results_that_are_needed_whole_stay(after):
    xs = jnp.linspace(0.5, 30, 100)
    assert_same(jax.jit(lambda xs: after(lanes.vmap(wave)(xs)))(xs), after(jax.vmap(wave)(xs)), rtol=1e-5)


@pytest.mark.usefixtures("_all_large")
def test_an_operation_that_the_engine_lacks_stays_out_of_it():
    def narrowed(ys):
        return (3 * ys).astype("int4").astype(ys.dtype).mean()

    xs = jnp.linspace(0.5, 30, 100)
    want = narrowed(jax.vmap(wave)(xs))
    assert_same(jax.jit(lambda xs: narrowed(lanes.vmap(wave, engine="native")(xs)))(xs), want)
    assert_same(jax.jit(lanes.vmap(lambda x: narrowed(wave(x))))(xs).mean(), want)


@pytest.mark.usefixtures("_all_large")
def test_a_callback_that_takes_batches_gets_a_broadcast_whole():
    def f(row, x):
        sums = jax.ShapeDtypeStruct((), row.dtype)
        return halve(x) * jax.pure_callback(lambda rows: np.sum(rows, axis=1), sums, row, vmap_method="broadcast_all")

    def job(vmap, row, xs):
        return vmap(f)(jnp.broadcast_to(row, (100, 40)), xs)

    run, arguments = jax.jit(job, static_argnums=0), (jnp.arange(40.0), jnp.linspace(0.5, 30, 100))
    assert_same(run(lanes.vmap, *arguments), run(jax.vmap, *arguments))


@pytest.mark.usefixtures("_all_large")
def test_a_nan_reaches_the_maximum_and_ties_share_its_gradient():
    def greatest(vmap, xs):
        return vmap(lambda x: lax.cond(x > 2, jnp.ones_like, jnp.abs, x) * x * jnp.arange(1.0, 41))(xs).max(0).sum()

    xs = jnp.ones(100).at[jnp.array([3, 70, 99])].set(5)
    run = jax.jit(jax.value_and_grad(greatest, 1), static_argnums=0)
    assert_same(run(lanes.vmap, xs), run(jax.vmap, xs))
    assert np.isnan(run(lanes.vmap, xs.at[50].set(np.nan))[0])


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="a GPU takes larger slices")
def test_the_gradient_of_a_sum_holds_no_cotangent_for_each_element():
    def total(scale, xs):
        grid = jnp.linspace(0, 1, 5000)
        return lanes.vmap(lambda x: lax.cond(x > 7, jnp.sin, jnp.cos, scale * x * grid), engine="native")(xs).sum()

    assert temporaries(jax.value_and_grad(total), 1.0, jnp.ones(40_000)) < 40 * MIB


@pytest.mark.usefixtures("_all_large")
def test_max_steps_names_the_element_in_the_whole_batch():
    run = jax.jit(lambda xs: lanes.vmap(wave, max_steps=20)(xs).sum(0))
    with pytest.raises(Exception, match="element 77 is still running"):
        run(jnp.ones(100).at[77].set(np.inf)).block_until_ready()


@pytest.mark.usefixtures("_all_large")
@pytest.mark.parametrize("kind", ["Auto", "Explicit", "Manual"])
def test_each_shard_reduces_its_own_elements(kind):
    def job(vmap, xs):
        ys = vmap(wave)(xs)
        return ys.sum(0), ys.max(0)

    types = (getattr(jax.sharding.AxisType, "Auto" if kind == "Manual" else kind),)
    mesh, xs = jax.make_mesh((4,), ("i",), types, devices=jax.devices("cpu")), np.linspace(0.5, 30, 400, dtype="f4")

    def on_shard(xs):
        total, greatest = job(lanes.vmap, xs)
        return lax.psum(total, "i"), lax.pmax(greatest, "i")

    by_hand = jax.shard_map(on_shard, mesh=mesh, in_specs=jax.P("i"), out_specs=jax.P())
    run = jax.jit(by_hand if kind == "Manual" else lambda xs: job(lanes.vmap, xs))
    split = jax.device_put(xs, jax.NamedSharding(mesh, jax.P("i")))
    assert_same(run(split), job(jax.vmap, xs), rtol=1e-5)
    assert "all-gather" not in run.lower(split).compile().as_text()


@pytest.mark.usefixtures("_all_large")
def test_effects_keep_their_order():
    seen = []

    @jax.jit
    def run(xs):
        total = lanes.vmap(wave)(xs).sum()
        jax.debug.callback(lambda _: seen.append("first"), total, ordered=True)
        jax.debug.callback(lambda: seen.append("second"), ordered=True)
        return total

    run(jnp.ones(100))
    jax.effects_barrier()
    assert seen == ["first", "second"]
