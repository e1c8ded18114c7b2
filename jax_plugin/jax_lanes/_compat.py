"""The only module that knows JAX's versions or its private names."""

from __future__ import annotations

from typing import Any

import jax
from jax.interpreters import mlir
from jax.sharding import AbstractMesh

NO_MESH = AbstractMesh((), ())


def manual_mesh(ctx: mlir.LoweringRuleContext) -> AbstractMesh | None:
    """Inside a `shard_map`, its mesh, with the axes that it has taken marked as manual."""
    context = ctx.module_context.axis_context
    if not isinstance(context, mlir.SPMDAxisContext):
        return None
    manual = dict.fromkeys(context.manual_axes, jax.sharding.AxisType.Manual)
    return context.mesh.abstract_mesh.update_axis_types(manual)


def device_count(ctx: mlir.LoweringRuleContext) -> int:
    """Outside any `shard_map`, how many devices the computation being lowered runs on."""
    return getattr(ctx.module_context.axis_context, "num_devices", 1)


def with_devices(ctx: mlir.LoweringRuleContext, mesh: AbstractMesh) -> mlir.LoweringRuleContext:
    """`ctx` as `custom_partitioning` needs it. It only counts the devices, so any will do."""
    module = ctx.module_context
    context = mlir.ShardingContext(mesh.size, tuple(module.get_backend().devices()[: mesh.size]), mesh)
    return ctx.replace(module_context=module.replace(axis_context=context))


def is_exporting(ctx: mlir.LoweringRuleContext) -> bool:
    return bool(ctx.module_context.lowering_parameters.for_export)


def without_mesh(aval: Any) -> Any:
    """The type of an array, less what it says about sharding."""
    if not isinstance(aval, jax.core.ShapedArray):
        return aval
    with jax.sharding.use_abstract_mesh(NO_MESH):
        return jax.core.ShapedArray(aval.shape, aval.dtype, aval.weak_type)


def hoisted_constants(lowered: jax.stages.Lowered) -> list[Any]:
    """The constants that lowering turned into leading arguments of the main function."""
    return list(lowered._lowering.const_args)
