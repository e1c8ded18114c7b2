"""Turns a call into StableHLO, on each platform and each shard."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
from jax import lax
from jax.interpreters import mlir

from jax_lanes import _compat, _nesting, _sharding
from jax_lanes._map import faults, native, plan, traits
from jax_lanes._map.element import Call, Dims
from jax_lanes._map.plain import Runner
from jax_lanes._map.primitive import map_p


def _lower(platform: str | None, ctx: mlir.LoweringRuleContext, *operands: Any, call: Call) -> Sequence[Any]:
    if _nesting.inside_element():
        chosen = plan.Plan("loop", "it is part of another element function")
    else:
        chosen = plan.decide(call, platform, exporting=_compat.is_exporting(ctx))
    if chosen.is_fallback:
        plan.note_fallback(call, chosen.reason)
    if chosen.way == "vmap" and call.max_steps is None:
        return _sharding.lower_without_mesh(ctx, operands, lambda *xs: Runner(call, xs).at_once())
    can_escape = chosen.program.can_escape if chosen.program else traits.calls_python(call.element.portable)
    return _sharding.lower_by_shard(
        ctx,
        operands,
        functools.partial(_run_shard, call, chosen, native.BACKENDS.get(platform or "")),
        call.operand_dims,
        call.result_dims,
        calls_python=can_escape or call.max_steps is not None,
    )


def _run_shard(
    call: Call, chosen: plan.Plan, backend: native.Backend | None, shard: _sharding.Shard, *operands: jax.Array
) -> list[jax.Array]:
    runner = Runner(call, operands)
    if math.prod(call.grid(operands)) == 0 or chosen.way == "loop":
        values = runner.in_turn()
    elif chosen.program is None:
        values = runner.at_once()
    else:
        values = _run_natively(call, chosen.program, shard, operands)
    results = [_sum_over_shards(value, dims, shard) for value, dims in zip(values, call.result_dims, strict=False)]
    if call.max_steps is None or len(values) == len(results):
        return results
    target = backend.fail_target if backend and chosen.program else None
    return faults.check_steps(shard, values[-1], call.max_steps, results, target)


def _sum_over_shards(value: jax.Array, dims: Dims, shard: _sharding.Shard) -> jax.Array:
    axes = tuple(name for d, names in enumerate(shard.axes) if d not in dims for name in names)
    return lax.psum(value, axes) if axes else value


def _run_natively(
    call: Call, program: native.Program, shard: _sharding.Shard, operands: Sequence[jax.Array]
) -> list[jax.Array]:
    """The results, then the status of each element if that is yet to be checked."""
    raises = not program.can_escape and not shard.all_axes
    results, status = native.run(call, program, operands, raises=raises)
    if status is None or raises:
        return results
    if not program.can_escape:
        return [*results, status]
    # A print must appear once. Anything else may be an error, which must be raised on all shards or none.
    return Runner(call, operands).mend(results, status, () if call.element.effects else shard.all_axes)


mlir.register_lowering(map_p, functools.partial(_lower, None))
for _platform in native.BACKENDS:
    mlir.register_lowering(map_p, functools.partial(_lower, _platform), platform=_platform)
