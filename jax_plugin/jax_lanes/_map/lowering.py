"""Turns a call into StableHLO by the planner's way, on each platform and each shard."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax
from jax import lax
from jax.interpreters import mlir

from jax_lanes import _compat, _nesting, _sharding
from jax_lanes._compat import ClosedJaxpr
from jax_lanes._map import fallback, jaxprs, plan, tracing
from jax_lanes._map.element import Call, Dims, Settings
from jax_lanes._map.primitive import map_p
from jax_lanes._map.run import at_once, faults, in_turn, native, refilled, slices

Arrays = list[jax.Array]


def _lower(platform: str | None, ctx: mlir.LoweringRuleContext, *operands: Any, call: Call) -> Sequence[Any]:
    if _nesting.inside_element():
        chosen = plan.Plan("in turn", "it is part of another element function")
    else:
        mesh = _compat.manual_mesh(ctx)
        devices = _compat.device_count(ctx) if mesh is None else mesh.size
        chosen = plan.decide(
            call, call.grid(ctx.avals_in), platform, exporting=_compat.is_exporting(ctx), devices=devices
        )
    if chosen.is_fallback:
        fallback.warn(chosen.reason)
    if chosen.way == "vmap" and chosen.at_once is None and not call.has_status:
        return _sharding.lower_without_mesh(
            ctx, operands, lambda *xs: at_once.run(call, xs, is_as_written=chosen.is_as_written)
        )
    if chosen.program:
        calls_python = chosen.program.can_escape
    else:
        calls_python = any(map(jaxprs.is_callback, jaxprs.walk(call.element.portable)))
    return _sharding.lower_by_shard(
        ctx,
        operands,
        functools.partial(_run_shard, call, chosen, native.BACKENDS.get(platform or "")),
        call.operand_dims,
        call.result_dims,
        calls_python=calls_python or call.element.has_checks or call.has_status or call.progress,
    )


def _run_shard(
    call: Call, chosen: plan.Plan, backend: native.Backend | None, shard: _sharding.Shard, *operands: jax.Array
) -> Arrays:
    # The handler names the element that passed `max_steps` itself, if it sees the whole grid and nothing is to mend.
    raises = chosen.program is not None and not (chosen.program.can_escape or shard.all_axes or chosen.at_once)
    if jaxprs.count(shard.extents) == 0:
        values = in_turn.run(call.bounded, operands)
    else:
        values = _run(call, chosen, shard, operands, raises)
    results = [_sum_over_shards(value, dims, shard) for value, dims in zip(values, call.result_dims, strict=False)]
    if call.max_steps is None or not call.has_status or raises:
        return results
    target = backend.fail_target if backend and chosen.program else None
    return faults.check_steps(shard, values[-1], call.max_steps, results, target)


def _run(whole: Call, chosen: plan.Plan, shard: _sharding.Shard, operands: Sequence[jax.Array], raises: bool) -> Arrays:
    call = whole.bounded
    hoists_for_xla = chosen.way in ("vmap", "in turn") and not (chosen.is_as_written or _nesting.inside_element())
    if chosen.way == "native" or hoists_for_xla:
        call, operands = call.hoisted.call, call.hoisted.operands(operands)

    def run_piece(piece: ClosedJaxpr) -> list[Any]:
        settings = Settings(chosen.engine, batch_size=call.batch_size, pinned_on=call.pinned_on)
        return tracing.apply(piece, [], call.element.origin, settings)

    def run(operands: Sequence[jax.Array]) -> Arrays:
        if chosen.program:
            shows = call.progress and not chosen.at_once
            results, status = native.run(
                call, chosen.program, operands, raises=raises, progress=shows, shards=shard.all_axes
            )
            return results if status is None else _mend(call, chosen, shard, operands, results, status)
        if chosen.way == "vmap":
            return at_once.run(call, operands, is_as_written=chosen.is_as_written)
        if chosen.way == "cut":
            return at_once.run_cut(call, operands, chosen.apart, run_piece)
        if chosen.way == "refilled":
            return refilled.run(call, operands, chosen.slots, run_piece)
        return in_turn.run(call, operands)

    return slices.run(call, run, chosen.at_once, operands, reports=call.progress) if chosen.at_once else run(operands)


def _mend(
    call: Call, chosen: plan.Plan, shard: _sharding.Shard, operands: Sequence[jax.Array], results: Arrays, status: Any
) -> Arrays:
    """The results, with the elements that reached a callback run again in XLA."""
    if shard.all_axes or not chosen.mends_in_batches:
        # A print must appear once. Anything else may be an error, which must be raised on all shards or none.
        return in_turn.mend(call, operands, results, status, () if call.element.effects else shard.all_axes)

    def again(escaped: jax.Array, *values: Any) -> list[Any]:
        return lax.cond(escaped, lambda: call.element(*values[: len(operands)]), lambda: list(values[len(operands) :]))

    avals = [jax.ShapeDtypeStruct((), bool), *call.element.in_avals, *call.element.out_avals]
    dims = (tuple(range(call.rank)), *call.operand_dims, *call.result_dims)
    mended = Call(call.element.derive(again, avals), dims, call.result_dims, "xla", None, call.batch_size)
    return map_p.bind(status == faults.ESCAPED, *operands, *results, call=mended)


def _sum_over_shards(value: jax.Array, dims: Dims, shard: _sharding.Shard) -> jax.Array:
    axes = tuple(name for d, names in enumerate(shard.axes) if d not in dims for name in names)
    return lax.psum(value, axes) if axes else value


mlir.register_lowering(map_p, functools.partial(_lower, None))
for _platform in native.BACKENDS:
    mlir.register_lowering(map_p, functools.partial(_lower, _platform), platform=_platform)
