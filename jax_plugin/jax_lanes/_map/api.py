"""`map`, `vmap`, `vectorize` and `explain`."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import lax

from jax_lanes._errors import UnsupportedError
from jax_lanes._map import arguments, jaxprs, native, plan, traits
from jax_lanes._map.element import Engine
from jax_lanes._map.tracing import Traced


def map(f: Callable[..., Any], *xs: Any, engine: Engine = "auto", max_steps: int | None = None) -> Any:
    """Applies `f` to each element along the leading axis of `xs`, and stacks the results.

    It equals `lax.map(lambda element: f(*element), xs)`: each element takes its own branches and its own number of
    steps. But the elements run side by side, on SIMD lanes and threads or on a GPU.

    Args:
        f: A function of one element of each of `xs`. What it closes over is shared, not copied.
        xs: Arrays or pytrees of arrays, all of one length. A list, tuple or range of plain numbers, and any iterator,
            is a sequence of elements.
        engine: "native" runs in the plugin or raises `UnsupportedError`, and "xla" never uses the plugin. "auto" is
            native, except that `jax.vmap` runs what has no control flow and is faster so, and plain JAX runs what is
            unsupported, with a `FallbackWarning`.
        max_steps: The most steps that any one loop may take. An exception names the first element that needs
            more.
    """
    arguments.check_settings("map", f, engine, max_steps)
    xs = arguments.mapped("map", xs)
    if jax.config.jax_disable_jit and engine != "native" and max_steps is None and len(jax.tree.leaves(xs)[0]):
        return lax.map(lambda element: f(*element), xs)  # A Python loop, in which a debugger sees values.
    traced = Traced(f, xs, _origin(f))
    if _is_left_to_vmap(traced, engine, max_steps):
        return jax.vmap(f)(*jax.tree.map(jnp.asarray, xs))
    if _is_left_to_lax_map(traced, engine, max_steps):
        return lax.map(lambda element: f(*element), xs)
    return traced.run(engine, max_steps)


def vmap(
    f: Callable[..., Any],
    in_axes: int | Sequence[Any] | None = 0,
    out_axes: Any = 0,
    *,
    engine: Engine = "auto",
    max_steps: int | None = None,
) -> Callable[..., Any]:
    """A drop-in for `jax.vmap` under which each element takes its own branches and its own number of steps.

    `in_axes` and `out_axes` are as for `jax.vmap`, and `engine` and `max_steps` as for `map`. An argument that is not
    mapped is shared, not broadcast.
    """
    arguments.check_settings("vmap", f, engine, max_steps)
    return jax.vmap(_per_element(f, engine, max_steps, out_axes), in_axes, out_axes)


def vectorize(
    f: Callable[..., Any],
    *,
    excluded: Collection[int | str] = frozenset(),
    signature: str | None = None,
    engine: Engine = "auto",
    max_steps: int | None = None,
) -> Callable[..., Any]:
    """A drop-in for `jnp.vectorize` under which each element takes its own branches and its own number of steps.

    `excluded` and `signature` are as for `jnp.vectorize`, and `engine` and `max_steps` as for `map`. Arguments are
    broadcast without copies, in one native call.
    """
    arguments.check_settings("vectorize", f, engine, max_steps)
    return jnp.vectorize(_per_element(f, engine, max_steps), excluded=excluded, signature=signature)


@dataclasses.dataclass(frozen=True, repr=False)
class Explanation:
    """What `explain` found. Print it for the reason and the compiled program."""

    engine: Literal["native", "xla"]
    _text: str

    def __repr__(self) -> str:
        return f"engine: {self.engine}\n{self._text}"


def explain(f: Callable[..., Any], *xs: Any) -> Explanation:
    """Says which engine `map(f, *xs)` would use on the default platform, and why. Nothing is run."""
    arguments.check_settings("explain", f, "auto", None)
    traced = Traced(f, arguments.mapped("explain", xs), _origin(f))
    if reason := traits.reaches_outside(traced.jaxpr):
        return Explanation("xla", f"reason: {reason}")
    chosen = plan.decide(traced.call("auto", None)[0], native.default_platform())
    if chosen.program:
        return Explanation("native", f"reason: {chosen.reason}\n\n{chosen.program.listing()}")
    way = "jax.vmap" if chosen.way == "vmap" else "one element at a time, like lax.map"
    return Explanation("xla", f"reason: {chosen.reason}\nruns as: {way}")


def _per_element(f: Callable[..., Any], engine: Engine, max_steps: int | None, out_axes: Any = 0) -> Any:
    """`f` as a call over a grid without dimensions. Each `jax.vmap` around it adds one."""

    @functools.wraps(f)
    def call(*args: Any, **kwargs: Any) -> Any:
        # Anything but a traced array is passed on as it is, since `f` may need its value.
        leaves, tree = jax.tree.flatten((args, kwargs))
        arrays = {k: leaf for k, leaf in enumerate(leaves) if isinstance(leaf, jax.core.Tracer) and _is_array(leaf)}

        @functools.wraps(f, updated=())
        def of_arrays(arrays: dict[int, Any]) -> Any:
            args, kwargs = jax.tree.unflatten(tree, [arrays.get(k, leaf) for k, leaf in enumerate(leaves)])
            return f(*args, **kwargs)

        traced = Traced(of_arrays, [arrays], _origin(f), grid=())
        if _is_left_to_vmap(traced, engine, max_steps):
            return f(*args, **kwargs)
        if _is_left_to_lax_map(traced, engine, max_steps):
            return traced.run_in_turn()
        return traced.run(engine, max_steps, apart=_unmapped_results(out_axes, traced.tree))

    return call


def _is_array(tracer: Any) -> bool:
    return isinstance(jax.typeof(tracer), jax.core.ShapedArray)


def _unmapped_results(out_axes: Any, tree: Any) -> list[bool]:
    flags = jax.tree.map(lambda axis: axis is None, out_axes, is_leaf=lambda axis: axis is None)
    try:
        return jax.tree.leaves(jax.tree.broadcast(flags, tree.unflatten([0] * tree.num_leaves)))
    except ValueError:
        return []  # `jax.vmap` is about to explain the mismatch.


def _is_left_to_vmap(traced: Traced, engine: Engine, max_steps: int | None) -> bool:
    """Deciding this before anything is differentiated leaves such a function exactly as fast as under `jax.vmap`."""
    if engine == "native" or traits.needs_own_steps(traced.jaxpr):
        return False
    if max_steps is not None and any(jaxprs.is_loop(eqn) for eqn in jaxprs.walk(traced.jaxpr)):
        return False
    if engine == "xla" or not traits.engine_may_pay(traced.jaxpr) or traits.reaches_outside(traced.jaxpr):
        return True
    return plan.is_faster_under_vmap(traced.call(engine, max_steps)[0])


def _is_left_to_lax_map(traced: Traced, engine: Engine, max_steps: int | None) -> bool:
    if not (reason := traits.reaches_outside(traced.jaxpr)):
        return False
    if engine == "native":
        raise plan.refusal(reason)
    if max_steps is not None:
        raise UnsupportedError(f"map: {reason}, and max_steps cannot be enforced without; pass max_steps=None")
    if engine == "auto":
        plan.warn(reason)
    return True


def _origin(f: Any) -> str:
    while isinstance(f, functools.partial):
        f = f.func
    name = getattr(f, "__name__", type(f).__name__)
    code = getattr(inspect.unwrap(f), "__code__", None)
    return f"{name} at {code.co_filename}:{code.co_firstlineno}" if code else name
