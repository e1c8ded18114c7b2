"""From a user's function on trees to an element function on plain arrays, and back."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from jax_lanes import _compat
from jax_lanes._map import jaxprs, primitive
from jax_lanes._map.element import Call, Dims, Element, Engine, trace


class Traced:
    """`f`, traced on one element of each tree in `xs`. What it closes over becomes shared operands.

    With `grid=()`, `xs` are that element already, and the grid has no dimension until `jax.vmap` gives it one.
    """

    def __init__(self, f: Callable[..., Any], xs: Sequence[Any], origin: str, grid: Dims = (0,)) -> None:
        leaves, tree = jax.tree.flatten(tuple(xs))
        avals = [_element_type(jax.typeof(x), len(grid)) for x in leaves]

        @functools.wraps(f, updated=())  # JAX's errors then name the user's function.
        def flat(*leaves: Any) -> Any:
            results = f(*jax.tree.unflatten(tree, leaves))
            self._constants = {k: y for k, y in enumerate(jax.tree.leaves(results)) if _is_constant(y)}
            return results

        try:
            self.jaxpr, shapes = trace(flat, avals)
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):
            # Outside `jax.jit`, `jax.vmap` lets a function look at what it computes from unmapped arrays alone.
            self.jaxpr, shapes = trace(jax.ensure_compile_time_eval()(flat), avals)
        self.tree = jax.tree.structure(shapes)
        self._leaves, self._origin, self._grid = leaves, origin, grid

    def call(self, engine: Engine, max_steps: int | None) -> tuple[Call, list[Any]]:
        """The call and its operands."""
        closed, shared = jaxprs.opened(self.jaxpr, lambda value: not jaxprs.is_small_host_array(value))
        closed = ClosedJaxpr(closed.jaxpr, list(map(np.array, closed.consts)))  # The user may overwrite the originals.
        operands = [*shared, *self._leaves]
        if not jax.sharding.get_abstract_mesh().manual_axes:
            closed = jaxprs.without_mesh(closed)  # What `f` closes over may be sharded, but an element sees it whole.
        if any(map(_is_opaque, [*closed.in_avals, *closed.out_avals])):
            closed, operands = _on_plain_arrays(closed), [_unwrap(x) for x in operands]
        operand_dims = ((),) * len(shared) + (self._grid,) * len(self._leaves)
        result_dims = (self._grid,) * len(closed.out_avals)
        limit = None if max_steps is None else int(max_steps)
        return Call(Element(closed, self._origin), operand_dims, result_dims, engine, limit), operands

    def run(self, engine: Engine, max_steps: int | None, apart: Sequence[bool] = ()) -> Any:
        """Results flagged in `apart` get a call of their own, with only the operands that they need."""
        call, operands = self.call(engine, max_steps)
        if any(apart):
            groups = {flag: _apply_some(call, operands, [each == flag for each in apart]) for flag in set(apart)}
            results = [groups[flag].pop(0) for flag in apart]
        else:
            results = primitive.apply(call, operands)
        # As from `jax.vmap`, a Python number comes back as one, and so can still be a shape under `jax.jit`.
        kept = {k: self._constants[k] for k, flag in enumerate(apart) if flag and k in self._constants}
        wrapped = map(_wrap, results, self.jaxpr.out_avals)
        return jax.tree.unflatten(self.tree, [kept.get(k, y) for k, y in enumerate(wrapped)])

    def run_in_turn(self) -> Any:
        """For a function with `grid=()` that cannot be an element: `jax.vmap` will turn it into `lax.map`."""
        jaxpr = self.jaxpr.jaxpr
        inputs = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*self.jaxpr.consts, *self._leaves], strict=True))
        arrays = [var for var in inputs if isinstance(var.aval, jax.core.ShapedArray)]
        f = jaxpr_as_fun(jaxprs.with_inputs(jaxpr, [pair for pair in inputs.items() if pair[0] not in arrays], arrays))
        in_turn = jax.custom_batching.custom_vmap(f)

        # Unlike `sequential_vmap`, this leaves nothing behind that `grad`, `checkify` or a named axis cannot enter.
        @in_turn.def_vmap
        def _(size: int, batched: list[bool], *xs: Any) -> tuple[list[Any], list[bool]]:
            rows = {k: x for k, x in enumerate(xs) if batched[k]}
            results = lax.map(lambda row: f(*(row.get(k, x) for k, x in enumerate(xs))), rows)
            return results, [True] * len(results)

        return jax.tree.unflatten(self.tree, in_turn(*map(inputs.get, arrays)))


def _apply_some(call: Call, operands: Sequence[Any], results: Sequence[bool]) -> list[jax.Array]:
    part, taken = primitive.pruned(call, results)
    return primitive.apply(part, list(itertools.compress(operands, taken)))


def _element_type(aval: Any, rank: int) -> Any:
    if not aval.sharding.mesh.manual_axes:
        return _compat.without_mesh(aval).update(shape=aval.shape[rank:], sharding=None)
    return aval.update(shape=aval.shape[rank:], sharding=aval.sharding.update(spec=jax.sharding.PartitionSpec()))


def _is_constant(x: Any) -> bool:
    return isinstance(x, int | float | complex | np.generic | np.ndarray)


def _is_key(x: Any) -> bool:
    return jnp.issubdtype(x.dtype, jax.dtypes.prng_key)


def _is_opaque(x: Any) -> bool:
    return _is_key(x) or x.dtype == jax.dtypes.float0


def _unwrap(x: Any) -> Any:
    if x.dtype == jax.dtypes.float0:
        return np.zeros(x.shape, bool)
    return jax.random.key_data(x) if _is_key(x) else x


def _wrap(x: Any, like: Any) -> Any:
    if like.dtype == jax.dtypes.float0:
        return np.zeros(x.shape, like.dtype)
    return jax.random.wrap_key_data(x, dtype=like.dtype) if _is_key(like) else x


def _on_plain_arrays(closed: Any) -> Any:
    """The same function, taking and giving the bits of PRNG keys, and booleans for `float0`."""
    avals = trace(lambda *xs: [_unwrap(x) for x in xs], closed.in_avals)[0].out_avals

    def f(*xs: Any) -> list[Any]:
        results = jaxpr_as_fun(closed)(*map(_wrap, xs, closed.in_avals))
        return [_unwrap(y) if _is_opaque(aval) else y for y, aval in zip(results, closed.out_avals, strict=True)]

    return trace(f, avals)[0]
