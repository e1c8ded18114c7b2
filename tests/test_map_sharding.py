"""map on many devices and in many processes."""

import json
import socket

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
from map_support import assert_same, collatz, native, output_of, reference, root, start_python

KINDS = pytest.mark.parametrize("kind", [AxisType.Explicit, AxisType.Auto], ids=str)
STARTS, TABLE = np.arange(1, 65), np.linspace(1, 2, 8)


def make_mesh(kind, *shape):
    if jax.device_count() < 4:
        pytest.skip("needs four devices")
    return jax.make_mesh(shape, ("a", "b")[: len(shape)], axis_types=(kind,) * len(shape))


def place(x, mesh, *spec):
    return jax.device_put(x, NamedSharding(mesh, P(*spec)))


def run_without_gathering(f, *args):
    compiled = jax.jit(f).lower(*args).compile()
    assert "lanes_map" in compiled.as_text()
    assert "all-gather" not in compiled.as_text()
    return compiled(*args)


def element(table, k):
    return root(table[collatz(k) % 8] * k)


def loss(table, starts, mapper=native):
    return mapper(lambda k: element(table, k), starts).sum()


def expected_loss():
    value = loss(jnp.asarray(TABLE), STARTS, reference)
    return value, jax.jacfwd(loss)(jnp.asarray(TABLE), STARTS, reference)


@KINDS
def test_values_and_gradients_with_a_shared_table(kind):
    mesh, want = make_mesh(kind, 4), expected_loss()
    starts = place(STARTS, mesh, "a")
    with jax.set_mesh(mesh):
        assert_same(run_without_gathering(jax.value_and_grad(loss), TABLE, starts), want)
    steps = native(collatz, starts)
    assert steps.sharding.is_equivalent_to(starts.sharding, 1)
    assert_same(steps, reference(collatz, STARTS))


@KINDS
def test_a_sharded_table_is_made_whole(kind):
    mesh = make_mesh(kind, 2, 2)
    run = jax.jit(jax.value_and_grad(lambda *args: lanes.vmap(element, (None, 0))(*args).sum()))
    assert_same(run(place(TABLE, mesh, "b"), place(STARTS, mesh, "a")), expected_loss())


@KINDS
def test_each_dimension_of_a_grid_keeps_its_own_axis(kind):
    mesh = make_mesh(kind, 2, 2)
    scales, xs = np.arange(1.0, 5), np.arange(1.0, 7)

    def grid(scales, xs):
        return jax.vmap(lambda s: native(lambda x: root(s * x), xs))(scales)

    with jax.set_mesh(mesh):
        args = place(scales, mesh, "b"), place(xs, mesh, "a")
        got = run_without_gathering(grid, *args)
        gradients = run_without_gathering(jax.grad(lambda *args: grid(*args).sum(), (0, 1)), *args)
    want = np.sqrt(np.outer(scales, xs))
    assert got.sharding.is_equivalent_to(NamedSharding(mesh, P("b", "a")), 2)
    assert_same((got, gradients), (want, (want.sum(1) / 2 / scales, want.sum(0) / 2 / xs)), rtol=1e-8)


@KINDS
def test_a_library_that_compares_types_works_on_a_mesh(kind):
    def solve(rate, end):
        term, steps = diffrax.ODETerm(lambda t, y, rate: -rate * y), diffrax.PIDController(1e-9, 1e-9)
        return diffrax.diffeqsolve(term, diffrax.Tsit5(), 0, end, 0.1, 1.0, rate, stepsize_controller=steps).ys[0]

    mesh = make_mesh(kind, 4)
    with jax.set_mesh(mesh):
        total = jax.value_and_grad(lambda rate, ends: lanes.vmap(solve, (None, 0))(rate, ends).sum())
        got = run_without_gathering(total, 0.5, place(TABLE, mesh, "a"))
    assert_same(got, (np.exp(-TABLE / 2).sum(), -(TABLE * np.exp(-TABLE / 2)).sum()), rtol=1e-6)


def test_an_uneven_split_runs_no_padding():
    starts = place(STARTS, make_mesh(AxisType.Auto, 4), "a")
    assert_same(jax.jit(lambda xs: native(collatz, xs[:-3]))(starts), reference(collatz, STARTS[:-3]))


def test_shardings_that_only_jit_is_told():
    sharding = NamedSharding(make_mesh(AxisType.Auto, 2, 2), P("b"))
    compiled = jax.jit(lambda xs: native(collatz, xs), in_shardings=sharding).lower(STARTS).compile()
    assert "all-gather" not in compiled.as_text()
    assert_same(compiled(STARTS), reference(collatz, STARTS))


@pytest.mark.parametrize("engine", ["native", "xla"])
def test_in_shard_map_a_shared_table_s_gradient_is_summed_once(engine):
    def mapper(f, xs):
        return lanes.map(f, xs, engine=engine)

    mesh = make_mesh(AxisType.Auto, 4)
    total = jax.shard_map(
        lambda table, starts: lax.psum(loss(table, starts, mapper), "a"),
        mesh=mesh,
        in_specs=(P(), P("a")),
        out_specs=P(),
    )
    assert_same(jax.jit(jax.value_and_grad(total))(TABLE, STARTS), expected_loss())


def test_a_collective_over_the_mesh_leaves_the_rest_its_engine():
    def local(xs):
        return lanes.vmap(lambda x: collatz(lax.pmin(x, "a") + lax.axis_index("a")))(xs)

    run = jax.shard_map(local, mesh=make_mesh(AxisType.Auto, 4), in_specs=P("a"), out_specs=P("a"))
    assert_same(run_without_gathering(run, STARTS), reference(collatz, np.tile(STARTS[:16], 4) + np.arange(64) // 16))


@KINDS
def test_a_fault_on_one_shard_is_an_exception_on_all(kind):
    def f(x):
        x = lax.cond(x > 60, lambda: jax.pure_callback(lambda x: x - 60, x, x), lambda: x)
        return collatz(eqx.error_if(x, x < 0, "a negative start"))

    mesh = make_mesh(kind, 4)
    total = jax.jit(lambda xs: native(f, xs, max_steps=500).sum())
    for bad, words in [(0, "element 37 is still running"), (-1, "a negative start")]:
        with pytest.raises(Exception, match=words):
            total(place(np.where(np.isin(STARTS, [38, 50]), bad, STARTS), mesh, "a")).block_until_ready()
    assert run_without_gathering(total, place(STARTS, mesh, "a")) == reference(f, STARTS).sum()


def test_max_steps_on_shards_can_be_exported():
    starts = place((STARTS % 50).astype("i4"), make_mesh(AxisType.Explicit, 4), "a")
    allowed = list(map(jax.export.DisabledSafetyCheck.custom_call, ["lanes_map", "lanes_too_many_steps"]))
    with jax.enable_x64(False), pytest.raises(Exception, match="map: a loop of element 49 is still running"):
        run = jax.jit(lambda xs: native(collatz, xs, max_steps=500))
        jax.export.export(run, disabled_checks=allowed)(starts).call(starts).block_until_ready()


PROCESS = """
    import json, sys
    import jax, numpy as np

    address, rank = sys.argv[1], int(sys.argv[2])
    jax.config.update("jax_num_cpu_devices", 2)
    local = {"cluster_detection_method": "deactivate", "coordinator_bind_address": address}
    jax.distributed.initialize(address, 2, rank, **local)
    from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
    from map_support import collatz, lanes, native, root

    def loss(table, starts):
        return native(lambda k: root(table[collatz(k) % 8] * k), starts, max_steps=500).sum()

    answers, run = [], jax.jit(jax.value_and_grad(loss))
    for kind in (AxisType.Explicit, AxisType.Auto):
        sharding = NamedSharding(jax.make_mesh((4,), ("a",), axis_types=(kind,)), P("a"))
        good, bad = (
            jax.make_array_from_callback((64,), sharding, starts.__getitem__)
            for starts in (np.arange(1, 65), np.arange(1, 65) % 50)
        )
        try:
            message = str(jax.block_until_ready(run(np.linspace(1, 2, 8), bad)))
        except Exception as error:
            message = str(error)
        value, gradient = run(np.linspace(1, 2, 8), good)
        picked = jax.jit(lambda k, shift: lanes.choose(k % 2 + (k == 0) * shift, [k, -k]).sum())
        try:
            message += str(jax.block_until_ready(picked(bad, 7)))
        except Exception as error:
            message += str(error)
        assert picked(good, 7).item() == 32
        answers.append([message, value.item(), gradient.addressable_data(0).tolist()])
    print(json.dumps(answers))
"""


def test_two_processes_agree_with_one_and_both_raise_for_a_fault_in_either():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    processes = [start_python(PROCESS, address, rank) for rank in range(2)]
    try:
        want = expected_loss()
        for process in processes:
            for message, value, gradient in json.loads(output_of(process).splitlines()[-1]):
                assert "element 49 is still running" in message and "index 7 at position [49]" in message
                assert_same((np.float64(value), np.array(gradient)), want)
    finally:
        for process in processes:
            process.kill()


@pytest.mark.parametrize("mapper", [native, lambda f, *xs: lanes.vmap(f, engine="native")(*xs)])
def test_in_shard_map_a_result_of_replicated_operands_is_replicated(mapper):
    def local(same, own):
        return mapper(lambda a, b: (root(a), root(a + b)), same, own)

    specs, same, own = (P(), P("a")), np.array([4.0, 9]), np.arange(8.0)
    run = jax.shard_map(local, mesh=make_mesh(AxisType.Auto, 4), in_specs=specs, out_specs=specs)
    assert_same(jax.jit(run)(same, own), (np.sqrt(same), np.sqrt(np.tile(same, 4) + own)))
