"""The only module that knows JAX's versions or its private names."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
from jax._src import callback, checkify, core, debugging, effects, sharding_impls
from jax._src import mesh as mesh_lib
from jax._src.interpreters import ad
from jax._src.lax import lax
from jax.extend import source_info_util
from jax.extend.core import JaxprEqn, Primitive
from jax.interpreters import mlir
from jax.sharding import AbstractMesh

NO_MESH = AbstractMesh((), ())


@contextlib.contextmanager
def no_mesh() -> Iterator[None]:
    """Undoes `jax.set_mesh`, which cannot itself be called while tracing."""
    with (
        sharding_impls._internal_use_concrete_mesh(mesh_lib.empty_concrete_mesh),
        jax.sharding.use_abstract_mesh(NO_MESH),
    ):
        yield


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
    module: Any = ctx.module_context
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


def is_callback_effect(effect: object) -> bool:
    """Whether the effect is that of `jax.debug` or `io_callback`."""
    debug = debugging.DebugEffect | debugging.OrderedDebugEffect
    return isinstance(effect, debug | callback.IOEffect | callback.OrderedIOEffect)


def is_ref_effect(effect: object) -> bool:
    """Whether the effect reads or writes a `Ref` from outside, or is a check of `checkify`."""
    return isinstance(effect, effects.JaxprInputEffect) or type(effect).__name__ == "ErrorEffect"


def is_collective_effect(effect: object) -> bool:
    return isinstance(effect, core.NamedAxisEffect)


def checkify_as(primitive: Primitive, f: Callable[..., Sequence[Any]]) -> None:
    """Makes `checkify` look for NaNs, bad indices and divisions by zero in `f`, which stands for the primitive."""

    def rule(*arguments: Any, **params: Any) -> tuple[Any, Any]:
        start = 0 if isinstance(arguments[0], checkify.Error) else 1  # Newer versions pass a context first.
        error, enabled, *operands = arguments[start:]
        if enabled <= checkify.user_checks:
            return error, primitive.bind(*operands, **params)
        jaxpr = jax.make_jaxpr(functools.partial(f, **params))(*operands)
        checker: Any = checkify.checkify_jaxpr
        return checker(*arguments[:start], jaxpr, enabled, error, *operands)

    checkify.error_checks[primitive] = rule


def scan_counts(eqn: JaxprEqn) -> tuple[int, int]:
    """How many operands of a `scan` are constants, and how many are carried."""
    if "ft_in" not in eqn.params:
        return eqn.params["num_consts"], eqn.params["num_carry"]
    consts, carry, _ = eqn.params["ft_in"].unpack()
    return len(consts), len(carry)


def context_without_mesh(eqn: JaxprEqn) -> Any:
    """The configuration under which `eqn` was traced, less the mesh."""
    with eqn.ctx.manager, jax.sharding.use_abstract_mesh(NO_MESH):
        return core.current_jaxpr_eqn_context()


def evaluate(eqn: JaxprEqn, operands: Sequence[Any]) -> Sequence[Any]:
    with source_info_util.user_context(eqn.source_info.traceback), eqn.ctx.manager:
        results = eqn.primitive.bind(*operands, **eqn.primitive.get_bind_params(eqn.params))
    return results if eqn.primitive.multiple_results else [results]


def results_with_tangents(jaxpr: Any, inputs: Sequence[bool]) -> list[bool]:
    """Which results forward mode gives a tangent, if the flagged inputs have one."""
    return list(ad.jvp_jaxpr(jaxpr, list(inputs), False)[1])


def typed_like(x: jax.Array, aval: Any) -> jax.Array:
    """`x` in the dtype of `aval`, and as weakly typed."""
    return lax._convert_element_type(x, aval.dtype, weak_type=aval.weak_type)


def source_line(eqn: JaxprEqn) -> str:
    return source_info_util.summarize(eqn.source_info)
