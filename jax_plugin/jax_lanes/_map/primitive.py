"""The primitive behind `map`, with its rules for types, `vmap`, dead code and `checkify`."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import JaxprEqn, Primitive
from jax.interpreters import batching, partial_eval

from jax_lanes import _compat, _sharding
from jax_lanes._map.element import Call
from jax_lanes._map.plain import Runner

map_p = Primitive("lanes_map")
map_p.multiple_results = True


def apply(call: Call, operands: Sequence[Any]) -> list[jax.Array]:
    return map_p.bind(*_sharding.align(operands, call.operand_dims), call=call)


@map_p.def_effectful_abstract_eval
def _abstract_eval(*operands: Any, call: Call) -> tuple[list[Any], frozenset[Any]]:
    results = call.result_shapes(call.grid(operands))
    return _sharding.result_types(operands, call.operand_dims, results, call.result_dims), call.element.effects


def _batch(operands: Sequence[Any], axes: Sequence[int | None], *, call: Call) -> tuple[list[jax.Array], list[Any]]:
    """Gives the grid a new first dimension, which operands that are not batched do without."""
    operand_dims = [
        (*([] if axis is None else [0]), *(d + 1 for d in dims))
        for axis, dims in zip(axes, call.operand_dims, strict=True)
    ]
    result_dims = [(0, *(d + 1 for d in dims)) for dims in call.result_dims]
    moved = [jnp.moveaxis(x, axis, 0) if axis else x for x, axis in zip(operands, axes, strict=True)]
    results = apply(call.of(call.element, operand_dims, result_dims), moved)
    # One call computes them all, but JAX must know which results are the same for the whole batch.
    same = _independent_results(call, [axis is not None for axis in axes])
    axes = [None if flag and _has_local_first_row(y) else 0 for y, flag in zip(results, same, strict=True)]
    return [y[0] if axis is None else y for y, axis in zip(results, axes, strict=True)], axes


def _independent_results(call: Call, batched: Sequence[bool]) -> list[bool]:
    """Which results need none of the batched operands. `lanes.vmap` has set those apart from a call without a grid."""
    count = len(call.result_dims)
    if call.rank == 0 or all(batched):
        return [False] * count
    needs = (call.element.pruned([j == k for j in range(count)], [False] * len(batched))[1] for k in range(count))
    return [not any(itertools.compress(batched, needed)) for needed in needs]


def _has_local_first_row(y: jax.Array) -> bool:
    return isinstance(y.shape[0], int) and y.shape[0] > 0 and jax.typeof(y).sharding.mesh.empty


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


def _in_plain_jax(*operands: jax.Array, call: Call) -> list[jax.Array]:
    """For `checkify`, which adds its checks to the operations that it can see."""
    results = Runner(call, operands).in_turn()
    return results if call.max_steps is None else apply(call, operands)


_compat.checkify_as(map_p, _in_plain_jax)
batching.primitive_batchers[map_p] = _batch
partial_eval.dce_rules[map_p] = _drop_dead_code
