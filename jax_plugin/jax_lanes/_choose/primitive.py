"""The primitive behind `choose`, with its rules.

Its operands are the index and the choices, in one dtype and broadcast by NumPy's rule. If the parameter `axis` is not
None there is one choice operand, a stack, whose slices along that axis are the choices.
"""

import collections
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, xla

from jax_lanes import _compat, _cuda, _errors, _nesting, _sharding
from jax_lanes._choose import plain

choose_p = Primitive("lanes_choose")

# So many addresses and strides fit in a kernel's parameters. More are copied from the host, which a graph cannot do.
_WORDS_IN_GRAPHS = 400


def bind(index: Any, choices: Sequence[Any], *, mode: str, axis: int | None) -> jax.Array:
    operands = [index, *choices]
    return choose_p.bind(*_sharding.align(operands, _operand_dims(operands, axis)), mode=mode, axis=axis)


def _shapes(operands: Sequence[Any], axis: int | None) -> list[tuple[int, ...]]:
    """The shapes that are broadcast together."""
    index, *choices = map(np.shape, operands)
    return [index, *choices] if axis is None else [index, choices[0][:axis] + choices[0][axis + 1 :]]


def _result_shape(operands: Sequence[Any], axis: int | None) -> tuple[int, ...]:
    return jnp.broadcast_shapes(*set(_shapes(operands, axis)))


def _operand_dims(operands: Sequence[Any], axis: int | None) -> list[_sharding.Dims]:
    ranks = [len(shape) for shape in _shapes(operands, axis)]
    rank = max(ranks)
    dims: list[_sharding.Dims] = [tuple(range(rank - own, rank)) for own in ranks]
    if axis is not None:
        dims[1] = (*dims[1][:axis], None, *dims[1][axis:])
    return dims


def _count(choices: Sequence[Any], axis: int | None) -> int:
    return len(choices) if axis is None else choices[0].shape[axis]


@choose_p.def_abstract_eval
def _abstract_eval(*operands: Any, mode: str, axis: int | None) -> Any:
    result = jax.ShapeDtypeStruct(_result_shape(operands, axis), operands[1].dtype)
    return _sharding.result_types(operands, _operand_dims(operands, axis), [result], [tuple(range(result.ndim))])[0]


@choose_p.def_impl
def _impl(*operands: Any, mode: str, axis: int | None) -> jax.Array:
    if mode != "raise":
        return xla.apply_primitive(choose_p, *operands, mode=mode, axis=axis)
    # Outside jit a bad index is a ValueError at the call, as in NumPy.
    try:
        return xla.apply_primitive(choose_p, *operands, mode=mode, axis=axis).block_until_ready()
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if (start := str(error).rfind("choose: index")) < 0:
            raise
        raise ValueError(str(error)[start:].splitlines()[0]) from None


def _batch(operands: Sequence[Any], batch_axes: Sequence[int | None], *, mode: str, axis: int | None) -> Any:
    """Puts the batch axis in front of all the others. An operand without one is broadcast, so it is not touched."""
    ranks = [np.ndim(x) - (at is not None) for x, at in zip(operands, batch_axes, strict=True)]
    ranks[-1] -= axis is not None
    rank = max(ranks)
    index, *choices = (
        x if at is None else jnp.expand_dims(jnp.moveaxis(x, at, 0), tuple(range(1, 1 + rank - own)))
        for x, at, own in zip(operands, batch_axes, ranks, strict=True)
    )
    if axis is not None and batch_axes[1] is not None:
        axis += 1 + rank - ranks[1]
    return bind(index, choices, mode=mode, axis=axis), 0


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, mode: str, axis: int | None) -> Any:
    index, *choices = primals
    moving = [t for t in tangents[1:] if not isinstance(t, ad.Zero)]
    if not moving or not jnp.issubdtype(jax.typeof(choices[0]).dtype, np.inexact):
        out = choose_p.bind(*primals, mode=mode, axis=axis)
        return out, ad.Zero(jax.typeof(out).to_tangent_aval())

    def pick(choices: Sequence[Any]) -> jax.Array:
        if len(choices) != 2:
            return bind(index, choices, mode=mode, axis=axis)
        # Between two choices, XLA gains more by fusing a select with the reverse pass than the handler can.
        first, second = choices
        is_second = bind(index, [np.array([False, True])], mode=mode, axis=0)
        return jnp.where(is_second, second, first).astype(jax.typeof(first).dtype)

    out = pick(choices)
    # A scalar stands for each missing tangent, unless those alone give the result its shape.
    keeps_shape = _result_shape([index, *moving], axis) == out.shape
    zero = np.zeros((), out.dtype) if keeps_shape else jnp.zeros_like(out)
    return out, pick([zero if isinstance(t, ad.Zero) else t for t in tangents[1:]])


def _transpose(cotangent: Any, index: Any, *choices: Any, mode: str, axis: int | None) -> list[Any]:
    cotangents: list[Any] = [None] * len(choices)
    if isinstance(cotangent, ad.Zero):
        return [None, *cotangents]
    cotangent = jnp.asarray(cotangent)

    def look_up(table: Any) -> jax.Array:
        """This applies `mode` to the index, so a bad one is an error even where only the gradient is computed."""
        return bind(index, [table], mode=mode, axis=0)

    if axis is not None:
        stack = choices[0].aval
        picks = look_up(jnp.arange(stack.shape[axis], dtype=_pick_dtype(stack.shape[axis])))
        return [None, _typed_like(plain.stack_cotangent(cotangent, picks, stack.shape, axis), stack)]

    alike = collections.defaultdict(list)
    for k, choice in enumerate(choices):
        if ad.is_undefined_primal(choice):
            alike[choice.aval].append(k)
    for aval, members in alike.items():
        # The members become 0, 1, ..., and all other choices the number after those.
        slots = np.full(len(choices), len(members), _pick_dtype(len(members)))
        slots[members] = range(len(members))
        picks = look_up(slots)
        # A masked sum is a pass over the result for each choice. A scatter is a slower pass, but one for all.
        if aval.shape == cotangent.shape or len(members) == 1:
            parts = [plain.masked_sum(cotangent, picks == slot, aval.shape) for slot in range(len(members))]
        else:
            parts = list(jnp.unstack(plain.stack_cotangent(cotangent, picks, (len(members), *aval.shape), 0)))
        for k, part in zip(members, parts, strict=True):
            cotangents[k] = _typed_like(part, aval)
    return [None, *cotangents]


def _pick_dtype(largest: int) -> Any:
    return np.uint8 if largest <= 255 else np.int32 if largest < 2**31 else np.int64


def _typed_like(x: jax.Array, aval: Any) -> jax.Array:
    x = _compat.typed_like(x, aval)
    return jax.sharding.reshard(x, aval.sharding) if aval.sharding.mesh.explicit_axes else x


def _lower_plain(
    ctx: mlir.LoweringRuleContext, *operands: Any, mode: str, axis: int | None, fail: plain.Fail = plain.fail_in_python
) -> Sequence[Any]:
    def run(index: jax.Array, *choices: jax.Array) -> list[jax.Array]:
        if mode == "raise":
            index = plain.checked(index, _count(choices, axis), fail)
        return [plain.select(index, choices, mode == "wrap", axis)]

    return _sharding.lower_without_mesh(ctx, operands, run)


def _lower_elsewhere(ctx: mlir.LoweringRuleContext, *operands: Any, mode: str, axis: int | None) -> Sequence[Any]:
    if mode == "raise" and _compat.is_exporting(ctx):
        raise ValueError(
            'choose: on a platform without a native handler, mode="raise" calls back into Python and so cannot be '
            'exported; pass mode="clip" or mode="wrap"'
        )
    return _lower_plain(ctx, *operands, mode=mode, axis=axis)


def _lower_native(
    ctx: mlir.LoweringRuleContext, *operands: Any, mode: str, axis: int | None, has_graphs: bool = False
) -> Sequence[Any]:
    if _nesting.inside_element():
        return _lower_plain(ctx, *operands, mode=mode, axis=axis)
    [result] = ctx.avals_out
    if jnp.issubdtype(result.dtype, jax.dtypes.extended) or jax.dtypes.itemsize_bits(result.dtype) < 8:
        return _lower_plain(ctx, *operands, mode=mode, axis=axis, fail=_fail_natively)
    if mode == "raise" and _may_be_split(ctx):
        operands, mode = (_lower_check(ctx, operands[0], axis), *operands[1:]), "clip"
    attributes: dict[str, Any] = {"mode": mode} if axis is None else {"mode": mode, "axis": axis}
    joins_graphs = has_graphs and mode != "raise" and len(operands) * (1 + result.ndim) <= _WORDS_IN_GRAPHS
    target = "lanes_choose_in_graphs" if joins_graphs else "lanes_choose"

    def call(shard: _sharding.Shard, *operands: jax.Array) -> Any:
        return jax.ffi.ffi_call(target, shard.results)(*operands, **attributes)

    return _sharding.lower_by_shard(ctx, operands, call, _operand_dims(ctx.avals_in, axis), [tuple(range(result.ndim))])


def _lower_cuda(ctx: mlir.LoweringRuleContext, *operands: Any, mode: str, axis: int | None) -> Sequence[Any]:
    if obstacle := _cuda.obstacle():
        _errors.warn_of_fallback(f"choose: {obstacle}; falling back to plain JAX")
        return _lower_plain(ctx, *operands, mode=mode, axis=axis)
    # Whoever exports allows one target by name.
    return _lower_native(ctx, *operands, mode=mode, axis=axis, has_graphs=not _compat.is_exporting(ctx))


def _may_be_split(ctx: mlir.LoweringRuleContext) -> bool:
    mesh = _compat.manual_mesh(ctx)
    if mesh is None:
        return _compat.device_count(ctx) > 1
    return any(size > 1 and name not in mesh.manual_axes for name, size in mesh.shape.items())


def _lower_check(ctx: mlir.LoweringRuleContext, index: Any, axis: int | None) -> Any:
    """Checks the whole index first, so that all shards fail alike. One that failed alone would hang the others."""

    def check(index: jax.Array) -> list[jax.Array]:
        return [plain.checked(index, _count(ctx.avals_in[1:], axis), _fail_natively).astype(index.dtype)]

    return _sharding.lower_without_mesh(
        ctx.replace(avals_in=ctx.avals_in[:1], avals_out=ctx.avals_in[:1]), [index], check
    )[0]


def _fail_natively(index: jax.Array, count: int) -> jax.Array:
    call = jax.ffi.ffi_call("lanes_choose_fail", jax.ShapeDtypeStruct((), index.dtype))
    return call(*plain.first_out_of_range(index, count), jnp.asarray(count))


batching.primitive_batchers[choose_p] = _batch
ad.primitive_jvps[choose_p] = _jvp
ad.primitive_transposes[choose_p] = _transpose
mlir.register_lowering(choose_p, _lower_elsewhere)
mlir.register_lowering(choose_p, _lower_native, platform="cpu")
mlir.register_lowering(choose_p, _lower_cuda, platform="cuda")
