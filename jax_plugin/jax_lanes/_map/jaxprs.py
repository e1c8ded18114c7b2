"""Walks and rewrites jaxprs, nested ones included."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var, primitives
from jax.interpreters import partial_eval
from jax.sharding import NamedSharding

from jax_lanes import _compat

Filter = Callable[[JaxprEqn], bool]

# Host arrays up to this size are compiled in, so that indices are static and coefficients fold.
_LARGEST_CONSTANT = 256


def inner_jaxprs(eqn: JaxprEqn) -> Iterator[Jaxpr]:
    """The jaxprs among the parameters, and the element function of a nested `map`."""
    for parameter in eqn.params.values():
        for value in parameter if isinstance(parameter, tuple | list) else [parameter]:
            held = getattr(value, "jaxpr", value)
            if isinstance(held, Jaxpr | ClosedJaxpr):
                yield getattr(held, "jaxpr", held)


def walk(jaxpr: Any, enter: Filter = lambda _: True) -> Iterator[JaxprEqn]:
    """Every equation, once even if its jaxpr is called from many places."""
    pending, seen = [jaxpr], set[int]()
    while pending:
        for eqn in pending.pop().eqns:
            yield eqn
            if enter(eqn):
                fresh = [inner for inner in inner_jaxprs(eqn) if id(inner) not in seen]
                seen.update(map(id, fresh))
                pending += fresh


def holds(eqn: JaxprEqn, wanted: Filter) -> bool:
    """Whether an equation nested in this one is wanted."""
    return any(wanted(nested) for inner in inner_jaxprs(eqn) for nested in walk(inner))


def is_while(eqn: JaxprEqn) -> bool:
    return eqn.primitive is primitives.while_p


def is_loop(eqn: JaxprEqn) -> bool:
    return is_while(eqn) or eqn.primitive is primitives.scan_p


def is_vmapped_while(eqn: JaxprEqn) -> bool:
    """`jax.vmap` leaves a loop whose condition is an array, which `lax.while_loop` would refuse."""
    return is_while(eqn) and eqn.params["cond_jaxpr"].out_avals[0].ndim > 0


def is_branch(eqn: JaxprEqn) -> bool:
    """Whether it is a `cond` or `switch` that the data decides, not the platform."""
    return eqn.primitive is primitives.cond_p and not eqn.params.get("branches_platforms")


def callee(eqn: JaxprEqn) -> Any:
    """The jaxpr that the equation merely calls, if it does."""
    return (
        eqn.params["jaxpr"] if eqn.primitive.name in ("jit", "checkpoint", "remat2") else eqn.params.get("call_jaxpr")
    )


def size(aval: Any) -> float:
    """How many values an array holds. With a symbolic dimension, that may be any number."""
    shape = getattr(aval, "shape", ())
    return math.inf if any(map(jax.export.is_symbolic_dim, shape)) else math.prod(shape)


def is_small_host_array(value: Any) -> bool:
    return not isinstance(value, jax.Array) and np.size(value) <= _LARGEST_CONSTANT


def split_scan_operands(eqn: JaxprEqn, operands: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
    """The constants, the carry, and what is scanned."""
    return _split(operands, *_compat.scan_counts(eqn))


def split_while_operands(eqn: JaxprEqn, operands: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
    """The constants of the condition, those of the body, and the carry."""
    return _split(operands, eqn.params["cond_nconsts"], eqn.params["body_nconsts"])


def _split(values: Sequence[Any], first: int, second: int) -> tuple[list[Any], list[Any], list[Any]]:
    return list(values[:first]), list(values[first : first + second]), list(values[first + second :])


def has_custom_rule(eqn: JaxprEqn) -> bool:
    """Whether differentiation never looks inside the equation."""
    return eqn.primitive.name.startswith(("custom_jvp_call", "custom_vjp_call"))


def is_custom_vjp(eqn: JaxprEqn) -> bool:
    return eqn.primitive.name.startswith("custom_vjp_call")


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
