"""map in exported functions, in the persistent cache, and on other platforms."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from map_support import assert_same, collatz, native, output_of, reference, root, start_python

pytestmark = pytest.mark.bits(64)

FIXTURES = Path(__file__).with_name("fixtures")
ALLOWED = [export.DisabledSafetyCheck.custom_call("lanes_map")]
TABLE, STARTS = np.linspace(1, 2, 8), np.arange(1, 41)


def loss(table, starts):
    return native(lambda k: root(table[collatz(k) % 8] * k), starts, max_steps=500).sum()


def exported():
    """What the fixtures hold, as the oldest supported JAX serialised it. Never write one anew."""
    (n,) = export.symbolic_shape("n")
    run = export.export(jax.jit(jax.value_and_grad(loss)), platforms=["cpu"], disabled_checks=ALLOWED)
    return run(TABLE, jax.ShapeDtypeStruct((n,), STARTS.dtype))


def expected():
    cells = np.asarray(reference(collatz, STARTS)) % 8
    roots = np.sqrt(TABLE[cells] * STARTS)
    return roots.sum(), np.bincount(cells, roots, 8) / (2 * TABLE)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="it was exported for the CPU")
@pytest.mark.parametrize("version", [1, 2])
def test_each_format_version_still_runs(version):
    stored = export.deserialize(bytearray((FIXTURES / f"map_v{version}.exported").read_bytes()))
    assert rf"\22version\22:{version}," in stored.mlir_module()
    assert_same(stored.call(TABLE, STARTS), expected(), rtol=1e-8)
    with pytest.raises(Exception, match="element 2 is still running"):
        jax.block_until_ready(stored.call(TABLE, np.array([1, 2, 0])))


FRESH = """
    import json, sys
    import jax, numpy as np
    from map_support import collatz, lanes, native

    jax.config.update("jax_compilation_cache_dir", sys.argv[2])
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    hits = []
    jax.monitoring.register_event_listener(lambda event, **_: hits.append(event.endswith("cache_hits")))
    starts = np.arange(1, 41)
    steps = jax.jit(lambda xs: lanes.choose(xs > 0, [0, native(collatz, xs)]))(starts).tolist()
    hit = any(hits)
    stored = jax.export.deserialize(bytearray(open(sys.argv[1], "rb").read()))
    value, gradient = stored.call(np.linspace(1, 2, 8), starts)
    print(json.dumps([hit, steps, value.item(), gradient.tolist()]))
"""


def test_fresh_processes_run_an_export_and_hit_the_persistent_cache(tmp_path):
    (tmp_path / "loss").write_bytes(exported().serialize())
    for cached in (False, True):
        hit, steps, value, gradient = json.loads(output_of(start_python(FRESH, tmp_path / "loss", tmp_path / "cache")))
        assert (hit, steps) == (cached, reference(collatz, STARTS).tolist())
        assert_same((np.float64(value), np.array(gradient)), expected(), rtol=1e-8)


@pytest.mark.skipif(jax.device_count() < 4, reason="needs four devices")
def test_a_sharded_function_can_be_exported():
    mesh = jax.make_mesh((4,), ("a",), axis_types=(AxisType.Auto,))
    starts = jax.device_put(STARTS, NamedSharding(mesh, PartitionSpec("a")))
    stored = export.export(jax.jit(lambda xs: native(collatz, xs)), disabled_checks=ALLOWED)(starts).serialize()
    assert_same(export.deserialize(stored).call(starts), reference(collatz, STARTS))


def test_other_platforms_get_plain_jax():
    run = jax.jit(jax.grad(lambda xs: native(root, xs).sum()))
    assert "@lanes_map" not in export.export(run, platforms=["tpu"])(TABLE).mlir_module()
    both = export.export(run, platforms=["tpu", "cpu", "cuda"], disabled_checks=ALLOWED)(TABLE)
    assert "@lanes_map" in both.mlir_module()
    assert_same(both.call(TABLE), 0.5 / jnp.sqrt(TABLE), rtol=1e-8)


@pytest.mark.parametrize(("platform", "taken"), [("cpu", "cosine"), ("cuda", "tanh")])
@pytest.mark.parametrize("other", ["default", "cuda"])
def test_an_element_takes_the_branch_of_the_platform_that_runs_it(platform, taken, other):
    def f(x):
        return jax.lax.platform_dependent(x, cpu=jnp.cos, **{other: jnp.tanh})

    mapped = jax.jit(lambda xs: native(f, xs))
    text = export.export(mapped, platforms=[platform], disabled_checks=ALLOWED)(np.zeros(100)).mlir_module()
    assert "custom_call @lanes_map" in text
    assert [name for name in ("cosine", "tanh") if name in text] == [taken]
