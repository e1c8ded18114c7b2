"""Makes jaxprs, and edited copies of them."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax
from jax import lax
from jax.extend.core import ClosedJaxpr, DebugInfo, Jaxpr, JaxprEqn, Literal, Var, jaxpr_as_fun, primitives
from jax.interpreters import partial_eval
from jax.sharding import NamedSharding

from jax_lanes import _compat
from jax_lanes._map.jaxprs.structure import Filter, is_vmapped_while, split_while_operands, variables


def trace(f: Callable[..., Any], avals: Sequence[Any], *, keep_mesh: bool = False) -> tuple[ClosedJaxpr, Any]:
    """The jaxpr of `f` and the types of its results. An element is not sharded, so only `shard_map`'s mesh counts."""
    mesh = contextlib.nullcontext() if keep_mesh or jax.sharding.get_abstract_mesh().manual_axes else _compat.no_mesh()
    # With `jit` disabled, a `scan` would be unrolled, however long it is.
    with mesh, jax.disable_jit(False), _compat.transparent():
        return jax.make_jaxpr(f, return_shape=True)(*avals)


def named_like(closed: ClosedJaxpr, original: ClosedJaxpr) -> ClosedJaxpr:
    """The same computation, which errors ascribe to the function that `original` was traced from."""
    info = closed.jaxpr.debug_info._replace(func_src_info=original.jaxpr.debug_info.func_src_info)
    return ClosedJaxpr(closed.jaxpr.replace(debug_info=info), closed.consts)


def calling(eqn: JaxprEqn, closed: ClosedJaxpr) -> JaxprEqn:
    """An equation that gets the same results from the same operands by calling a jaxpr."""
    return eqn.replace(primitive=primitives.closed_call_p, params={"call_jaxpr": closed})


def with_scalar_test(eqn: JaxprEqn) -> JaxprEqn:
    """An equal equation that is no vmapped loop: it goes on while any row does, and keeps those that have finished."""
    if not is_vmapped_while(eqn):
        return eqn
    test, body = jaxpr_as_fun(eqn.params["cond_jaxpr"]), jaxpr_as_fun(eqn.params["body_jaxpr"])

    def step(*operands: Any) -> list[Any]:
        test_consts, consts, carry = split_while_operands(eqn, operands)
        (again,) = test(*test_consts, *carry)
        masks = (lax.broadcast_in_dim(again, x.shape, range(again.ndim)) for x in carry)
        return list(map(lax.select, masks, body(*consts, *carry), carry))

    count = eqn.params["cond_nconsts"]
    params = {
        "cond_jaxpr": trace(lambda *xs: [test(*xs)[0].any()], eqn.params["cond_jaxpr"].in_avals)[0],
        "body_jaxpr": trace(step, [atom.aval for atom in eqn.invars])[0],
        "body_nconsts": count + eqn.params["body_nconsts"],
    }
    return eqn.replace(invars=[*eqn.invars[:count], *eqn.invars], params=eqn.params | params)


def rewrite(
    closed: ClosedJaxpr,
    edit: Callable[[JaxprEqn], JaxprEqn | None],
    *,
    enter: Filter = lambda _: True,
    retype: Callable[[Any], Any] | None = None,
    drop_effect: Callable[[object], bool] = lambda _: False,
) -> ClosedJaxpr:
    """A copy in which `edit` has replaced or dropped each equation, innermost first."""

    @functools.cache
    def variable(var: Var) -> Var:
        return type(var)(retype(var.aval)) if retype else var

    def atoms(values: Sequence[Any]) -> list[Any]:
        if retype is None:
            return list(values)
        return [Literal(x.val, retype(x.aval)) if isinstance(x, Literal) else variable(x) for x in values]

    def effects(holder: Any) -> Any:
        return frozenset(effect for effect in holder.effects if not drop_effect(effect))

    def equation(eqn: JaxprEqn) -> JaxprEqn | None:
        params = {name: parameter(value) for name, value in eqn.params.items()} if enter(eqn) else eqn.params
        edited = edit(eqn.replace(invars=atoms(eqn.invars), outvars=atoms(eqn.outvars), params=params))
        return edited and edited.replace(effects=effects(edited))

    @functools.cache
    def body(jaxpr: Jaxpr) -> Jaxpr:
        return jaxpr.replace(
            constvars=atoms(jaxpr.constvars),
            invars=atoms(jaxpr.invars),
            outvars=atoms(jaxpr.outvars),
            eqns=list(filter(None, map(equation, jaxpr.eqns))),
            effects=effects(jaxpr),
        )

    @functools.cache
    def closure(value: ClosedJaxpr) -> ClosedJaxpr:
        return ClosedJaxpr(body(value.jaxpr), value.consts)

    def parameter(value: Any) -> Any:
        if isinstance(value, ClosedJaxpr):
            return closure(value)
        if isinstance(value, Jaxpr):
            return body(value)
        if isinstance(value, tuple) and any(isinstance(item, Jaxpr | ClosedJaxpr) for item in value):
            return getattr(value, "_make", tuple)(map(parameter, value))
        return value

    return closure(closed)


# Inside an element these only change a type. A sum over shards can only be the transpose of a cast here, since a
# function with collectives of its own never becomes an element, and the cast of the whole operand makes up for it.
_MESH_CASTS = frozenset({"pvary", "psum_invariant", "reshard", "sharding_constraint", "mesh_cast"})


def without_mesh(closed: ClosedJaxpr) -> ClosedJaxpr:
    """The same computation with no mesh in its types, so that it can be lowered anywhere."""
    defined = [*closed.jaxpr.invars, *(var for eqn in closed.eqns for var in eqn.outvars)]
    if all(var.aval.sharding.mesh.empty for var in defined if hasattr(var.aval, "sharding")):
        return closed

    def edit(eqn: JaxprEqn) -> JaxprEqn:
        eqn = eqn.replace(ctx=_compat.context_without_mesh(eqn))
        if eqn.primitive.name in _MESH_CASTS:
            return eqn.replace(primitive=primitives.copy_p, params={})
        params = {name: None if isinstance(value, NamedSharding) else value for name, value in eqn.params.items()}
        return eqn.replace(params=params)

    return rewrite(closed, edit, retype=_compat.without_mesh, drop_effect=_compat.is_collective_effect)


def with_inputs(jaxpr: Jaxpr, consts: Sequence[tuple[Var, Any]], invars: Sequence[Var]) -> ClosedJaxpr:
    """`jaxpr` with its inputs divided anew into constants and arguments."""
    divided = jaxpr.replace(constvars=[var for var, _ in consts], invars=list(invars))
    return ClosedJaxpr(divided, [value for _, value in consts])


def piece(eqns: Sequence[JaxprEqn], results: Sequence[Var], values: Mapping[Var, Any]) -> ClosedJaxpr:
    """The equations as a jaxpr without arguments. What they read from outside are constants, with these values."""
    defined = {var for eqn in eqns for var in eqn.outvars}
    free = list(dict.fromkeys(var for eqn in eqns for var in variables(eqn.invars) if var not in defined))
    effects = {effect for eqn in eqns for effect in eqn.effects}
    info = DebugInfo("map", "a piece of the function", None, None)
    return ClosedJaxpr(Jaxpr(free, [], list(results), list(eqns), effects, info), [values[var] for var in free])


def alone(eqn: JaxprEqn, operands: Sequence[Any]) -> ClosedJaxpr:
    """The `piece` of one equation, with all its results."""
    eqn = eqn.replace(outvars=[Var(var.aval) for var in eqn.outvars])
    pairs: Iterable[tuple[Any, Any]] = zip(eqn.invars, operands, strict=True)
    return piece([eqn], eqn.outvars, {atom: x for atom, x in pairs if not isinstance(atom, Literal)})


def opened(closed: ClosedJaxpr, moves: Callable[[Any], bool]) -> tuple[ClosedJaxpr, list[Any]]:
    """The same computation with the constants that `moves` picks as leading arguments, and their values."""
    jaxpr = closed.jaxpr
    consts = list(zip(jaxpr.constvars, closed.consts, strict=True))
    moved = {var: value for var, value in consts if moves(value)}
    kept = [(var, value) for var, value in consts if var not in moved]
    return with_inputs(jaxpr, kept, [*moved, *jaxpr.invars]), list(moved.values())


def pruned(closed: ClosedJaxpr, results: Sequence[bool], keep: Sequence[bool]) -> tuple[ClosedJaxpr, list[bool]]:
    """What the flagged results need, and which arguments that leaves. Those flagged in `keep` stay."""
    count = len(closed.consts)
    jaxpr = opened(closed, lambda _: True)[0].jaxpr
    live, used = partial_eval.dce_jaxpr(jaxpr, list(results), instantiate=[True] * count + list(keep))
    consts = list(zip(live.invars[:count], closed.consts, strict=True))
    return with_inputs(live, consts, live.invars[count:]), used[count:]


def without_dead_code(closed: ClosedJaxpr) -> ClosedJaxpr:
    return pruned(closed, [True] * len(closed.out_avals), [True] * len(closed.in_avals))[0]
