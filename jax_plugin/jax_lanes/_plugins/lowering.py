"""Lowers a plugin's primitive to custom calls, shard by shard."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.interpreters import mlir

from jax_lanes import _sharding
from jax_lanes._manifest import PLATFORMS, Constant, Handler
from jax_lanes._plugins.call import Call, counts, grid_dims, plugin_p
from jax_lanes._registry import DEFER, RAISE

_STATUS = jax.ShapeDtypeStruct((512,), jnp.uint8)
"""A deferred error: its code, which is 0 for success, and the start of its message."""


def _lower(platform: str, ctx: mlir.LoweringRuleContext, *operands: Any, call: Call, rank: int) -> Any:
    twins = [h for h in call.library.handlers if (h.name, h.platform) == (call.handler.name, platform)]
    if not twins:
        raise NotImplementedError(
            f"{call.handler.name} has no handler for {platform}; put its arguments on a {call.handler.platform} device"
        )
    handler = call.handler if call.handler in twins else twins[0]

    def local(shard: _sharding.Shard, *arrays: jax.Array) -> Sequence[jax.Array]:
        run = _call_once if call.handler.signature or not rank else _call_each
        defer = platform == "cpu" and bool(shard.all_axes) and any(result.size for result in shard.results)
        results = run(call, handler, arrays, shard.results, shard.results[0].shape[:rank], defer)
        return _fail_together(handler, results[:-1], results[-1], shard.all_axes) if defer else results

    return _sharding.lower_by_shard(ctx, operands, local, grid_dims(rank, operands), grid_dims(rank, call.results))


def _call_once(
    call: Call, handler: Handler, arrays: Sequence[Any], results: Sequence[Any], batch: tuple[int, ...], defer: bool
) -> Sequence[jax.Array]:
    # Only the signature's own handler broadcasts, and not what it changes in place.
    arrays = [
        x if handler.signature and buffer.role == "operand" else jnp.broadcast_to(x, (*batch, *x.shape[len(batch) :]))
        for x, buffer in zip(arrays, call.operands, strict=True)
    ]
    aliases = {i: call.results.index(buffer) for i, buffer in enumerate(call.operands) if buffer.role == "in_place"}
    attributes = {name: _carried(constant) for name, constant in call.attributes}
    attributes |= counts(call.handler.operands, call.operands) | counts(call.handler.results, call.results)
    target, results = (handler.target + DEFER, [*results, _STATUS]) if defer else (handler.target, results)
    return jax.ffi.ffi_call(target, results, input_output_aliases=aliases)(*arrays, **attributes)


def _carried(constant: Constant) -> Any:
    """JAX cannot lower a scalar attribute of 2^63 or more, but it can an array of one."""
    return constant.value[None] if (constant.form, constant.dtype) == ("scalar", "uint64") else constant.value


def _call_each(
    call: Call, handler: Handler, arrays: Sequence[Any], results: Sequence[Any], batch: tuple[int, ...], defer: bool
) -> Sequence[jax.Array]:
    if 0 in batch:
        return [jnp.zeros(result.shape, result.dtype) for result in results]
    element_results = [jax.ShapeDtypeStruct(result.shape[len(batch) :], result.dtype) for result in results]

    def element(status: Any, index: jax.Array) -> tuple[Any, Sequence[jax.Array]]:
        position = jnp.unravel_index(index, batch)
        own = [x[tuple(k if extent > 1 else 0 for k, extent in zip(position, x.shape, strict=False))] for x in arrays]
        values = _call_once(call, handler, own, element_results, (), defer)
        return (jnp.where(status[0], status, values[-1]), values[:-1]) if defer else (None, values)

    success: Any = jnp.zeros_like(_STATUS) if defer else None
    status, stacked = lax.scan(element, success, jnp.arange(math.prod(batch)))
    return [x.reshape(result.shape) for x, result in zip(stacked, results, strict=True)] + [status] * defer


def _fail_together(
    handler: Handler, results: Sequence[jax.Array], status: jax.Array, axes: _sharding.MeshAxes
) -> Sequence[jax.Array]:
    """The results, unless any shard has failed. A shard that failed alone would leave the others waiting for it."""
    is_own = jnp.arange(lax.axis_size(axes))[:, None] == lax.axis_index(axes)
    statuses = lax.psum(jnp.where(is_own, status, 0), axes)
    first = statuses[jnp.argmax(statuses[:, 0] > 0)]
    types = [jax.ShapeDtypeStruct(result.shape, result.dtype) for result in results]
    aliases = {index + 1: index for index in range(len(results))}
    return jax.ffi.ffi_call(handler.target + RAISE, types, input_output_aliases=aliases)(first, *results)


for _platform in PLATFORMS:
    mlir.register_lowering(plugin_p, functools.partial(_lower, _platform), platform=_platform)
