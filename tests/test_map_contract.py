"""What is defined in terms of the batch means under lanes.vmap what it means under jax.vmap."""

import collections
import contextlib
import dataclasses
import functools
import gc
import weakref

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jax_lanes as lanes
from jax_lanes._map import plan
from map_support import assert_same, guarded, halve, native, native_calls, preferring, reference, strategies

XS = np.linspace(1.5, 900, 12)


@jax.custom_batching.custom_vmap
def centred(x):
    return 0 * x


centred.def_vmap(lambda size, batched, x: (x - x.mean(), True))


def test_an_index_needs_no_mapped_argument_and_keeps_no_loop_out():
    def f():
        return lax.while_loop(lambda x: x < 50, lambda x: 2 * x + lax.axis_index("i"), 1.0)

    ours = lanes.vmap(f, axis_name="i", axis_size=9, engine="native")
    assert_same(ours(), jax.vmap(f, axis_name="i", axis_size=9)())
    assert native_calls(ours) == 1


@pytest.mark.parametrize(
    "mix",
    [lambda y: y - lax.pmean(y, "i"), lambda y: jax.jit(lambda y: lax.all_gather(y, "i")[3] - y)(y), centred],
    ids=["pmean", "all_gather in jit", "custom_vmap"],
)
def test_an_operation_on_the_batch_between_loops_and_in_a_scan_leaves_them_per_element(mix):
    def rounds(step, mix, x):
        return lax.scan(lambda x, _: (mix(step(x)), None), step(mix(step(x))), length=2)[0]

    run = lanes.vmap(functools.partial(rounds, guarded, mix), axis_name="i", engine="native")
    assert_same(run(XS - 300), rounds(functools.partial(reference, guarded), jax.vmap(mix, axis_name="i"), XS - 300))
    assert native_calls(run, XS) >= 3


def test_a_collective_in_a_loop_keeps_only_that_loop_out():
    def f(x):
        return lax.while_loop(lambda x: x > 20, lambda x: x / 2 + halve(x + lax.pmax(x, "i")), x)

    def together(x):
        return lax.while_loop(lambda x: lax.pmax(x, "i") > 1, lambda x: x / 2, x)

    assert_same(lanes.vmap(together, axis_name="i")(XS), XS / 1024)
    with pytest.warns(lanes.FallbackWarning, match=r"collective .* at .*test_map_contract\.py"):
        assert_same(lanes.vmap(f, axis_name="i")(XS), jax.vmap(f, axis_name="i")(XS))
        assert native_calls(lanes.vmap(f, axis_name="i"), XS) == 1
    with pytest.raises(lanes.UnsupportedError, match="collective"):
        lanes.vmap(f, axis_name="i", engine="native")(XS)


def test_the_gradient_through_a_collective():
    def gradient(vmap, f):
        return jax.grad(lambda w: vmap(lambda x: f(w * x) * lax.pmean(f(x + w), "i"), axis_name="i")(XS).sum())(1.5)

    def scaled(x):
        return x / 2 ** lax.stop_gradient(jnp.ceil(jnp.log2(x)))

    assert_same(gradient(lanes.vmap, halve), gradient(jax.vmap, scaled))


def test_a_collective_that_only_a_derivative_rule_holds():
    pooled = jax.custom_jvp(lambda x: x)
    pooled.defjvps(lambda tangent, *_: tangent - lax.pmean(tangent, "i"))
    got = jax.grad(lambda xs: lanes.vmap(lambda x: halve(pooled(x)), axis_name="i")(xs).sum())(XS)
    slopes = reference(halve, XS) / XS
    assert_same(got, slopes - slopes.mean())


@pytest.mark.skipif(jax.device_count() < 4, reason="needs four devices")
@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=str)
def test_a_function_is_cut_on_a_mesh(kind):
    def f(x, shared):
        y = lax.linalg.schur(halve(x) * jnp.ones((2, 2)))[0].max()
        return halve(x - (lax.pmean(y, "i") if kind == AxisType.Auto else y)), shared + 1

    axes = (0, None), (0, None), "i"
    with jax.set_mesh(jax.make_mesh((4,), ("a",), axis_types=(kind,))):
        got = jax.jit(lanes.vmap(f, *axes))(jax.device_put(XS, P("a")), 1.0)
    assert_same(got, jax.jit(jax.vmap(f, *axes))(XS, 1.0))
    assert got[0].sharding.spec == P("a")


def test_map_shows_a_custom_vmap_rule_only_the_batch_that_lax_map_would():
    def f(x):
        return centred(halve(x)) + x

    grid = XS.reshape(3, 4)
    assert_same(lanes.map(f, XS), XS)
    assert_same(lanes.map(centred, XS), 0 * XS)
    assert_same(jax.vmap(lambda row: native(f, row))(grid), jax.vmap(lambda row: reference(f, row))(grid))
    assert_same(jax.jvp(lambda xs: native(f, xs), [XS], [XS]), (XS, XS))


def test_sequential_vmap_is_native_and_has_a_derivative():
    f = jax.custom_batching.sequential_vmap(halve)
    assert_same(jax.jvp(lanes.vmap(f, engine="native"), [XS], [XS]), jax.jvp(jax.vmap(f), [XS], [XS]))


@pytest.mark.parametrize("jit", [jax.jit, lambda f: f])
def test_refs_are_read_and_written_inside_control_flow(jit):
    def f(row, scale, x):
        lax.cond(x > 0, lambda: row.__setitem__(1, guarded(x) * scale[0]), lambda: None)
        return row[0]

    rows, scale = jax.new_ref(jnp.ones((12, 2))), jax.new_ref(jnp.array([2.0]))
    assert_same(jit(lanes.vmap(f, (0, None, 0), engine="native"))(rows, scale, XS - 300), np.ones(12))
    assert_same(rows[:, 1], np.where(XS > 300, 2 * reference(guarded, XS - 300), 1))


def test_a_callback_that_is_the_same_for_all_is_called_once():
    steps = []

    def f(x):
        def step(k, x):
            lax.cond(k % 2 == 0, lambda: jax.debug.callback(lambda k: steps.append(int(k)), k), lambda: None)
            return halve(x) * 5

        return lax.fori_loop(0, 5, step, x)

    got = jax.block_until_ready(lanes.vmap(f)(XS))
    jax.effects_barrier()
    assert steps == [0, 2, 4]
    assert native_calls(lanes.vmap(f), XS) == 1
    assert_same(got, reference(f, XS))


def test_a_progress_meter_reports_as_under_jax_vmap(capsys):
    def f(rate):
        term, meter = diffrax.ODETerm(lambda t, y, _: -rate * y), diffrax.TextProgressMeter(minimum_increase=0.4)
        return diffrax.diffeqsolve(term, diffrax.Euler(), 0, 1, 0.25, 1.0, progress_meter=meter).ys

    on_cpu = jax.default_backend() == "cpu"
    with (
        preferring("native"),
        plan.noting() as notes,
        contextlib.nullcontext() if on_cpu else pytest.warns(lanes.FallbackWarning),
    ):
        assert_same(lanes.vmap(f)(np.arange(3.0)), (1 - np.arange(3.0)[:, None] / 4) ** 4)
    assert not on_cpu or strategies(notes) == ["native"]
    jax.effects_barrier()
    assert capsys.readouterr().out.split() == ["0.00%", "50.00%", "100.00%"]


def test_results_that_jax_vmap_leaves_unmapped_stay_so():
    def f(x, count):
        steps, y = lax.while_loop(lambda s: s[0] < count, lambda s: (s[0] + 1, halve(s[1] * 3)), (0, x))
        return y, steps, halve(count * 1.0)

    axes = (0, None), (0, None, None)
    assert_same(jax.jit(lanes.vmap(f, *axes))(XS, 3), jax.vmap(f, *axes)(XS, 3))


def test_per_element_under_a_library_s_vmap():
    def f(model, x):
        return guarded(model(x)[0]), model.activation

    keys, xs = jax.random.split(jax.random.key(0), 4), jnp.linspace(-9, 9, 8).reshape(4, 2)
    models = eqx.filter_vmap(lambda key: eqx.nn.MLP(2, 1, 3, 1, key=key))(keys)
    run = eqx.filter_vmap(lanes.per_element(f, engine="native"))
    got, activation = run(models, xs)
    assert activation is models.activation
    assert_same(got, reference(guarded, eqx.filter_vmap(lambda model, x: model(x)[0])(models, xs)))
    assert native_calls(lambda xs: run(models, xs)[0], xs) == 1


def test_per_element_under_flax():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)

    def run(f, xs):
        return nnx.vmap(f, in_axes=(None, 0))(nnx.Linear(2, 1, rngs=nnx.Rngs(0)), xs)

    f, xs = lanes.per_element(lambda model, x: guarded(model(x)[0]), engine="native"), XS.reshape(6, 2) - 400
    assert_same(run(f, xs), reference(guarded, run(lambda model, x: model(x)[0], xs)))
    assert native_calls(functools.partial(run, f), xs) == 1


def test_flax_makes_a_layer_s_weights_inside_the_function():
    linen = pytest.importorskip("flax.linen", exc_type=ImportError)

    def initialised(vmap):
        class Model(linen.Module):
            @linen.compact
            def __call__(self, xs):
                layer = linen.Dense(1)
                return vmap(lambda x: halve(layer(x)[0]))(xs)

        return Model().init_with_output(jax.random.key(0), XS.reshape(6, 2))

    assert_same(initialised(functools.partial(lanes.vmap, engine="native")), initialised(jax.vmap))


def test_per_element_keeps_changes_to_the_object_of_a_method():
    class Game:
        def step(self, x, parts):
            self.recent.append(halve(x))
            self.later = jax.tree_util.Partial(jnp.add, guarded(x))
            parts.pop("gone")["score"] = halve(3 * x)

    def run(wrap, x):
        game, gone = Game(), {}
        game.recent = collections.deque()
        wrap(game.step)(x, {"gone": gone})
        return game.recent[0], game.later(1), gone

    got = jax.vmap(functools.partial(run, lanes.per_element))(XS)
    assert_same(got, reference(functools.partial(run, lambda f: f), XS))


def test_per_element_lets_a_flax_module_change_itself():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)

    def step(norm, rows):
        return guarded(norm(rows).sum() + 3)

    def run(step):
        norms = nnx.vmap(lambda _: nnx.BatchNorm(2, rngs=nnx.Rngs(0)))(jnp.arange(2))
        return nnx.vmap(step)(norms, jnp.reshape(XS, (2, 3, 2)) / 100), norms.mean[...]

    assert_same(run(lanes.per_element(step, engine="native")), run(step), rtol=1e-4)


def test_numpyro_s_handlers_see_the_function_once():
    numpyro = pytest.importorskip("numpyro")

    def draw(vmap):
        with numpyro.handlers.seed(rng_seed=0):
            return vmap(lambda rate: numpyro.sample("count", numpyro.distributions.Poisson(rate)))(XS)

    assert_same(draw(lambda f: jax.vmap(lanes.per_element(f, engine="native"))), draw(jax.vmap))


def test_per_element_under_other_transformations_and_alone():
    f, xs = lanes.per_element(guarded, max_steps=50), np.array([3.0, -1, 7])
    assert_same(jax.vmap(jax.jit(jax.grad(f)))(xs), np.array([64.0, 1, 16]))
    assert f(3.0) == 192


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_per_element_keeps_changes_to_its_arguments(wrap):
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass(slots=True)
    class State:
        x: jax.Array
        seen: list

    def step(state, metrics):
        state.x = halve(state.x)
        state.seen.append((state.x, {"twice": 2 * state.x}))
        metrics.update(reward=guarded(state.x))
        return state

    def run(step, x):
        state, metrics = State(x, []), {"old": x}
        assert step(state, metrics=metrics).x is state.x
        return state, metrics

    ours = wrap(jax.vmap(functools.partial(run, lanes.per_element(step, engine="native"))))
    assert_same(ours(XS), reference(functools.partial(run, step), XS))


@pytest.mark.skipif(jax.device_count() < 4, reason="needs four devices")
@pytest.mark.parametrize("f", [jnp.sin, jax.vmap(halve)], ids=["straight", "loop"])
def test_spmd_axis_name_with_a_constraint_in_the_function(f):
    def placed(row):
        return f(lax.with_sharding_constraint(row, P("b")))

    mesh, rows = jax.make_mesh((2, 2), ("a", "b"), axis_types=(AxisType.Auto,) * 2), XS.reshape(6, 2)
    with jax.set_mesh(mesh):
        got, want = (jax.jit(vmap(placed, spmd_axis_name="a"))(rows) for vmap in (lanes.vmap, jax.vmap))
    assert_same(got, want)
    assert f is not jnp.sin or got.sharding.is_equivalent_to(NamedSharding(mesh, P("a", "b")), 2)


@pytest.mark.bits(64)
def test_a_barrier_stops_folding_and_fusing():
    def error_of_product(x, y):
        return lax.optimization_barrier(x * x) - y

    assert_same(native(lambda x: x / lax.optimization_barrier(3.0), XS), XS / 3, rtol=0)
    assert not native(error_of_product, XS, XS * XS).any()


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="XLA on a CPU decides")
def test_cholesky_of_nan_is_that_of_this_jax():
    matrices = np.array([[[4, np.nan], [np.nan, 3]], [[4, 1], [1, np.nan]], [[4, 1], [1, 3]]])
    assert_same(native(jnp.linalg.cholesky, matrices), reference(jnp.linalg.cholesky, matrices))


def test_an_attribute_that_the_engine_does_not_know_is_refused():
    def f(row):
        return lax.dot(row, row, precision=lax.DotAlgorithmPreset.BF16_BF16_F32)

    with pytest.raises(lanes.UnsupportedError, match="attribute algorithm"):
        native(f, np.ones((2, 3), "f4"))


@pytest.mark.parametrize("f", [halve, jnp.sin])
def test_the_function_is_traced_once(f):
    traces = []
    for run in (lanes.map, lambda f, xs: lanes.vmap(f)(xs)):
        run(lambda x: traces.append(x) or f(x), XS)
    assert len(traces) == 2


def test_an_eager_call_keeps_no_array_alive():
    def call():
        table = jnp.arange(1000.0)
        look_up = jax.jit(lambda x: table[x.astype(int)])
        assert_same(lanes.map(lambda x: halve(look_up(x)), XS), reference(halve, np.floor(XS)))
        return weakref.ref(table)

    tables = [call(), call()]
    gc.collect()
    assert not any(table() is not None for table in tables)


def test_key_reuse_is_detected_and_not_imagined():
    def f(key):
        return halve(9 * jax.random.uniform(key))

    keys = jax.random.split(jax.random.key(0), 4)
    with jax.debug_key_reuse(True):
        jax.make_jaxpr(lambda keys: lanes.map(f, keys) + lanes.map(f, jax.random.clone(keys)))(keys)
        with pytest.raises(jax.errors.KeyReuseError):
            jax.make_jaxpr(lambda keys: lanes.map(f, keys) + lanes.vmap(f)(keys))(keys)


def test_the_transfer_guard_raises_no_false_alarm():
    xs = jnp.asarray(XS)
    with jax.transfer_guard("disallow"):
        got = [lanes.map(lambda x, scale=scale: halve(x * scale), xs) for scale in (2.0, 3.0)]
    assert_same(got, [reference(halve, XS * scale) for scale in (2.0, 3.0)])


@pytest.mark.parametrize("flag", ["jax_remat3", "jax_custom_jvp3", "jax_custom_vjp3", "jax_scan3"])
def test_upcoming_implementations(flag):
    if flag not in jax.config.values:
        pytest.skip("needs a newer JAX")
    doubled = jax.custom_vjp(lambda x: x)
    doubled.defvjp(lambda x: (x, None), lambda _, cotangent: (2 * cotangent,))

    def f(x):
        return lax.scan(lambda x, _: (jax.checkpoint(halve)(jax.nn.relu(doubled(x)) * 3), x), x, length=2)[0]

    def outcome():
        for engine in ("native", "xla"):
            with pytest.raises(Exception, match="max_steps=3"):
                lanes.map(f, XS, engine=engine, max_steps=3).block_until_ready()
        return jax.jit(jax.value_and_grad(lambda xs: native(f, xs).sum()))(XS), lanes.vmap(f)(XS)

    before = jax.config.values[flag]
    jax.config.update(flag, True)
    try:
        got = outcome()
    finally:
        jax.config.update(flag, before)
    values = reference(f, XS)
    assert_same(got, ((values.sum(), 4 * values / XS), values))
