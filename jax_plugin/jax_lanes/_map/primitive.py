"""The primitive behind `map`, with its rules for types, eager calls, `vmap` and dead code."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import JaxprEqn, Primitive
from jax.interpreters import batching, partial_eval, xla

from jax_lanes import _sharding
from jax_lanes._map import plan
from jax_lanes._map.element import Call, SameValues

map_p = Primitive("lanes_map")
map_p.multiple_results = True


def apply(call: Call, operands: Sequence[Any]) -> list[jax.Array]:
    return map_p.bind(*_sharding.align(operands, call.operand_dims), call=call)


@map_p.def_effectful_abstract_eval
def _abstract_eval(*operands: Any, call: Call) -> tuple[list[Any], frozenset[Any]]:
    results = call.result_shapes(call.grid(operands))
    return _sharding.result_types(operands, call.operand_dims, results, call.result_dims), call.element.effects


@map_p.def_impl
def _run_eagerly(*operands: Any, call: Call) -> list[jax.Array]:
    # The function is traced on every call, as by `jax.vmap`, so what it reads from its surroundings is never stale.
    # JAX finds the executable again because it gets the very same parameter.
    with plan.warning_every_time(first := _first_alike(SameValues.of(call))):
        return xla.apply_primitive(map_p, *operands, call=first)


@functools.lru_cache(maxsize=512)
def _first_alike(key: SameValues) -> Call:
    return key.call


def _batch(operands: Sequence[Any], axes: Sequence[int | None], *, call: Call) -> tuple[list[jax.Array], list[int]]:
    """Gives the grid a new first dimension, which operands that are not batched do without."""
    operand_dims = [
        (*([] if axis is None else [0]), *(d + 1 for d in dims))
        for axis, dims in zip(axes, call.operand_dims, strict=True)
    ]
    result_dims = [(0, *(d + 1 for d in dims)) for dims in call.result_dims]
    moved = [jnp.moveaxis(x, axis, 0) if axis else x for x, axis in zip(operands, axes, strict=True)]
    return apply(call.of(call.element, operand_dims, result_dims), moved), [0] * len(result_dims)


def _drop_dead_code(used: list[bool], *context: Any) -> tuple[list[bool], JaxprEqn | None]:
    eqn: JaxprEqn = context[-1]
    if not any(used) and not eqn.effects:
        return [False] * len(eqn.invars), None
    if all(used) or eqn.effects:
        return [True] * len(eqn.invars), eqn
    call, taken = pruned(eqn.params["call"], used)
    invars, outvars = list(itertools.compress(eqn.invars, taken)), list(itertools.compress(eqn.outvars, used))
    return taken, eqn.replace(invars=invars, outvars=outvars, params={"call": call})


def pruned(call: Call, results: Sequence[bool]) -> tuple[Call, list[bool]]:
    """The call of the flagged results alone, and which operands it takes."""
    # The grid's extents and sharding are read from the mapped operands, so those stay.
    element, taken = call.element.pruned(results, keep=[bool(dims) for dims in call.operand_dims])
    operand_dims = list(itertools.compress(call.operand_dims, taken))
    return call.of(element, operand_dims, list(itertools.compress(call.result_dims, results))), taken


batching.primitive_batchers[map_p] = _batch
partial_eval.dce_rules[map_p] = _drop_dead_code
