"""Lowering for CUDA and finding NVRTC, which need no GPU."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jax_lanes as lanes
from jax_lanes import _cuda
from jax_lanes._map import plan, program, report
from map_support import collatz, output_of, start_python


@pytest.fixture
def _with_nvrtc(monkeypatch):
    monkeypatch.setitem(program.BACKENDS, "cuda", dataclasses.replace(program.BACKENDS["cuda"], obstacle=lambda: None))


def lowered_for_cuda(engine="auto"):
    def run(xs):
        return lanes.choose(lanes.map(collatz, xs, engine=engine), [xs, -xs], mode="wrap")

    return jax.jit(run).trace(np.arange(1, 9)).lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.usefixtures("choose_in_kernel")
def test_both_operations_lower_to_their_handlers():
    if obstacle := _cuda.obstacle():
        pytest.skip(obstacle)
    text = lowered_for_cuda()
    assert "@lanes_map" in text
    assert "@lanes_choose" in text


def test_a_program_that_compiles_slowly_falls_back_unless_the_engine_is_named(monkeypatch):
    def f(x):
        return lax.while_loop(lambda v: v < 100, lambda v: v * v + 1, x)

    def lowered(engine):
        run = jax.jit(lambda xs: lanes.map(f, xs, engine=engine))
        return run.trace(np.arange(9)).lower(lowering_platforms=("cuda",)).as_text()

    backend = dataclasses.replace(program.BACKENDS["cuda"], obstacle=lambda: None, quick_instructions=lambda _: 2)
    monkeypatch.setitem(program.BACKENDS, "cuda", backend)
    with pytest.warns(lanes.FallbackWarning, match="long to compile"):
        assert "@lanes_map" not in lowered("auto")
    assert "@lanes_map" in lowered("native")


def is_watched(f, xs):
    return "is_watched" in jax.jit(f).trace(xs).lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.usefixtures("_with_nvrtc")
@pytest.mark.bits(64)
def test_only_a_call_that_may_run_long_is_watched():
    def halved(most):
        return lambda x: lax.while_loop(lambda s: (s[0] != 1) & (s[1] < most), lambda s: (s[0] // 2, s[1] + 1), (x, 0))

    runs = [lanes.vmap(f, engine="native") for f in (collatz, halved(10**12), halved(1000), jnp.negative)]
    assert [is_watched(run, np.arange(1, 9)) for run in runs] == [True, True, False, False]


@pytest.mark.usefixtures("choose_in_kernel")
def test_an_export_names_only_the_usual_targets(monkeypatch):
    monkeypatch.setattr(_cuda, "obstacle", lambda: None)
    run = jax.jit(lambda xs: lanes.choose(lanes.map(jnp.negative, xs, engine="native"), [xs, -xs], mode="wrap"))
    allowed = [jax.export.DisabledSafetyCheck.custom_call(target) for target in ("lanes_map", "lanes_choose")]
    text = jax.export.export(run, platforms=["cuda"], disabled_checks=allowed)(np.arange(1, 9)).mlir_module()
    assert "@lanes_map(" in text
    assert "@lanes_choose(" in text


def planned_for_cuda(f, *shapes):
    """The way of the whole call, and the threads for each element if that is the engine."""
    with plan.noting() as notes:
        xs = [jax.ShapeDtypeStruct(shape, "float32") for shape in shapes]
        jax.jit(lanes.vmap(f)).trace(*xs).lower(lowering_platforms=("cuda",))
    name = notes[0].strategy.NAME
    return name, notes[0].request.program.mode.team if name == "native" else None


def until_small(step):
    return lambda x: lax.while_loop(lambda x: jnp.abs(x).max() > 1, step, x)


@pytest.mark.usefixtures("_with_nvrtc")
def test_the_planner_gives_an_element_a_thread_or_a_team_or_leaves_it_to_xla():
    smooth, weights = until_small(lambda x: (jnp.roll(x, 1) + x) / 3), jnp.ones((1024, 1024), "float32")
    assert planned_for_cuda(smooth, (100_000, 2)) == ("native", 1)
    assert planned_for_cuda(lambda x: jax.scipy.special.gammainc(x, x), (100_000,)) == ("native", 1)
    (_, for_few), (_, for_many) = (planned_for_cuda(smooth, (length, 1024)) for length in (8, 100_000))
    assert for_few > for_many > 1
    assert planned_for_cuda(smooth, (2, 1 << 22)) == ("vmap", None)
    assert planned_for_cuda(until_small(lambda x: jnp.tanh(weights @ x)), (4096, 1024)) == ("vmap", None)
    assert planned_for_cuda(lambda x: lax.cond(x[0] > 0, jnp.negative, jnp.abs, x), (4096, 64)) == ("vmap", None)
    arms = [lambda x, k=k: jnp.exp(jnp.sin(k * x)) / k for k in range(1, 8)]
    for length, way in [(4096, "vmap"), (1 << 22, "native")]:
        assert planned_for_cuda(lambda x: lax.switch(x.astype(int), arms, x), (length,))[0] == way


WITHOUT_NVRTC = """
    import os, warnings
    os.environ["JAX_LANES_NVRTC"] = "/nowhere/libnvrtc.so"
    from jax_lanes import UnsupportedError, _info
    from test_gpu_lowering import lowered_for_cuda

    with warnings.catch_warnings(record=True) as caught:
        assert "custom_call @lanes" not in lowered_for_cuda()
        for warning in caught:
            print(warning.category.__name__, warning.message)
        try:
            lowered_for_cuda("native")
        except UnsupportedError as error:
            print("UnsupportedError", error)
    print(_info.describe())
"""


def test_without_nvrtc_plain_jax_runs_and_a_warning_says_what_to_install():
    lines = output_of(start_python(WITHOUT_NVRTC)).splitlines()
    for start, line in zip(
        ["FallbackWarning map", "FallbackWarning choose", "UnsupportedError map"], lines, strict=False
    ):
        assert line.startswith(start)
        assert "pip install -U nvidia-cuda-nvrtc" in line
        assert "/nowhere/libnvrtc.so" in line
    assert any(line.startswith("GPU") for line in lines)
    assert ["NVRTC", "not", "found"] in map(str.split, lines)


def test_wheels_are_tried_before_the_system_and_toolkits(tmp_path, monkeypatch):
    wheel, toolkit = tmp_path / "nvidia/cuda_nvrtc/lib/libnvrtc.so.12", tmp_path / "lib64/libnvrtc.so.13"
    for path in (wheel, toolkit):
        path.parent.mkdir(parents=True)
        path.touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    monkeypatch.delenv("JAX_LANES_NVRTC", raising=False)
    found = _cuda.nvrtc_candidates()
    assert found.index(str(wheel)) < found.index("libnvrtc.so.13") < found.index(str(toolkit))


def top_vector(a):
    return lax.cond(a[0, 0] > 0, lambda: jnp.linalg.eigh(a)[1][:, -1], lambda: a[0])


def damped(table, a):
    def step(state):
        values, vectors = jnp.linalg.eigh(state[0])
        return vectors * values * table[state[1]] @ vectors.T, state[1] + 1

    return lax.while_loop(lambda state: abs(state[0]).max() > 1, step, (a, 0))[0]


@pytest.mark.usefixtures("_with_nvrtc")
@pytest.mark.parametrize(
    ("f", "shapes", "is_pinned"),
    [(top_vector, [(3, 3)], True), (top_vector, [(32, 32)], False), (damped, [(5000,), (12, 12)], True)],
    ids=["small", "large, so its signs are recorded", "in a loop, past the record"],
)
def test_the_passes_of_a_derivative_find_vectors_in_the_engine_unless_that_is_slow(f, shapes, is_pinned):
    run = jax.jit(jax.grad(lambda *xs: sum((y**4).sum() for y in jax.tree.leaves(lanes.vmap(f)(*xs))) ** 2))
    with plan.noting() as notes:
        run.trace(*(jax.ShapeDtypeStruct((1000, *shape), "f4") for shape in shapes)).lower(lowering_platforms=("cuda",))
    assert ["round alike" in report.reason(chosen) for chosen in notes] == [is_pinned] * 2


@pytest.mark.usefixtures("_with_nvrtc")
def test_ctrl_c_never_stops_a_device_that_others_may_wait_for():
    f, xs, mesh = lanes.vmap(collatz), np.arange(1, 65), jax.make_mesh((4,), "i", devices=jax.devices("cpu"))
    split, whole = (jax.device_put(xs, jax.NamedSharding(mesh, spec)) for spec in (jax.P("i"), jax.P()))
    by_hand = jax.shard_map(lambda xs: lax.psum(f(xs), "i"), mesh=mesh, in_specs=jax.P("i"), out_specs=jax.P())
    assert is_watched(f, xs)
    assert not any([is_watched(f, split), is_watched(f, whole), is_watched(by_hand, split)])
