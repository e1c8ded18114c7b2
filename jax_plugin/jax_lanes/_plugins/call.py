"""The primitive behind every function of a plugin.

All its arrays start with `rank` batch dimensions, of which those of extent 1 are broadcast. A handler with a signature
takes them in one call. Any other is called once per batch element, which only `vmap` brings about.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import batching, xla

from jax_lanes import _sharding
from jax_lanes._manifest import Buffer, Constant, Handler
from jax_lanes._registry import ArrayType, Library

Arrays = Mapping[str, Sequence[jax.Array]]
"""The buffers of each parameter: one, none for an absent option, or any number for a list."""


@dataclass(frozen=True, repr=False)
class Call:
    """A handler with its attributes, and the types of one batch element of its results."""

    library: Library
    handler: Handler
    attributes: tuple[tuple[str, Constant], ...]
    operands: tuple[Buffer, ...]
    """The parameter that each operand belongs to."""
    results: tuple[Buffer, ...]
    result_types: tuple[ArrayType, ...]

    def __repr__(self) -> str:
        return f"{self.handler.target}({', '.join(f'{name}={value.value!r}' for name, value in self.attributes)})"


def apply(
    library: Library, handler: Handler, operands: Arrays, attributes: Mapping[str, Constant], rank: int
) -> Arrays:
    """Calls a handler on operands that have `rank` leading dimensions which it does not know of."""
    owners = tuple(buffer for buffer in handler.operands for _ in operands[buffer.name])
    arrays = [x for buffer in handler.operands for x in operands[buffer.name]]
    types = tuple((x.dtype.name, tuple(map(int, x.shape[rank:]))) for x in arrays)
    call, own_rank = _plan(library, handler, tuple(attributes.items()), owners, types)
    for buffer, (dtype, _) in zip(call.results, call.result_types, strict=True):
        if jax.dtypes.canonicalize_dtype(dtype) != dtype:
            raise ValueError(f"{handler.name}: {buffer.name} has dtype {dtype}, which needs jax_enable_x64")
    for index, (x, buffer) in enumerate(zip(arrays, owners, strict=True)):
        if buffer.core_rank is not None and (missing := rank + own_rank + buffer.core_rank - x.ndim):
            arrays[index] = lax.expand_dims(x, range(rank, rank + missing))
    results = bind(plugin_p, arrays, call=call, rank=rank + own_rank) if call.results else []
    return by_name(handler.results, call.results, results)


def by_name(parameters: Sequence[Buffer], owners: Sequence[Buffer], arrays: Sequence[Any]) -> dict[str, list[Any]]:
    return {p.name: [x for x, owner in zip(arrays, owners, strict=True) if owner == p] for p in parameters}


def counts(parameters: Sequence[Buffer], owners: Sequence[Buffer]) -> dict[str, int]:
    """The attributes that tell a handler how many buffers each of its lists and options has."""
    return {f"num_{buffer.name}": owners.count(buffer) for buffer in parameters if buffer.arity != "one"}


@functools.lru_cache(1024)
def _plan(
    library: Library,
    handler: Handler,
    attributes: tuple[tuple[str, Constant], ...],
    operands: tuple[Buffer, ...],
    types: tuple[ArrayType, ...],
) -> tuple[Call, int]:
    given = {name: Constant.of(np.int64(n)) for name, n in counts(handler.operands, operands).items()}
    rank, inferred = library.infer(handler, types, dict(attributes) | given)
    results = tuple(buffer for buffer, types in zip(handler.results, inferred, strict=True) for _ in types)
    result_types = tuple((dtype, shape[rank:]) for dtype, shape in itertools.chain(*inferred))
    return Call(library, handler, attributes, operands, results, result_types), rank


def grid_dims(rank: int, arrays: Sequence[Any]) -> list[_sharding.Dims]:
    return [tuple(range(rank))] * len(arrays)


def bind(primitive: Primitive, arrays: Sequence[jax.Array], *, rank: int, **parameters: Any) -> list[jax.Array]:
    return list(primitive.bind(*_sharding.align(arrays, grid_dims(rank, arrays)), rank=rank, **parameters))


def result_avals(avals: Sequence[Any], types: Sequence[ArrayType], rank: int) -> list[Any]:
    batch = jnp.broadcast_shapes((1,) * rank, *(aval.shape[:rank] for aval in avals))
    results = [jax.ShapeDtypeStruct((*batch, *shape), jnp.dtype(dtype)) for dtype, shape in types]
    return _sharding.result_types(avals, grid_dims(rank, avals), results, grid_dims(rank, results))


def batched_primitive(name: str) -> Primitive:
    """A primitive whose arrays are laid out as this module describes."""
    primitive = Primitive(name)
    primitive.multiple_results = True
    primitive.def_impl(functools.partial(xla.apply_primitive, primitive))

    def batch(arrays: Sequence[Any], axes: Sequence[Any], *, rank: int, **parameters: Any) -> Any:
        leading = [
            jnp.expand_dims(x, 0) if axis is None else jnp.moveaxis(x, axis, 0)
            for x, axis in zip(arrays, axes, strict=True)
        ]
        results = bind(primitive, leading, rank=rank + 1, **parameters)
        return results, [0] * len(results)

    batching.primitive_batchers[primitive] = batch
    return primitive


plugin_p = batched_primitive("lanes_plugin")
plugin_p.def_abstract_eval(lambda *avals, call, rank: result_avals(avals, call.result_types, rank))
