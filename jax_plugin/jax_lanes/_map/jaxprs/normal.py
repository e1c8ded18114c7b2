"""The normal form of an element's function, in two steps.

`differentiable` keeps every derivative rule, and is what a call holds. `portable` keeps only the values, and is all that
the planner and the ways see. A piece of either is in that form already, so cutting always shrinks.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax
from jax.extend.core import JaxprEqn, jaxpr_as_fun

from jax_lanes import _compat
from jax_lanes._compat import ClosedJaxpr
from jax_lanes._map.jaxprs import editing, keys, refs, structure
from jax_lanes._primitives import Kind

_CARRY_RULES = Kind.FORWARD_RULE | Kind.REVERSE_RULE | Kind.HAS_IMPL | Kind.REDUCES_BATCH | Kind.REFUSES_BATCH


def differentiable(closed: ClosedJaxpr) -> ClosedJaxpr:
    """The same values and derivatives, with plain arrays for the `Ref`s that it makes, unless a rule takes one."""

    def edit(eqn: JaxprEqn) -> JaxprEqn:
        if structure.is_a(eqn, Kind.VMAP_RULE) and not structure.has_vmap_rule(eqn):
            # `sequential_vmap` asks for what each element gets anyway, and fails when only tangents are batched.
            return editing.calling(eqn, eqn.params["call"])
        if structure.is_a(eqn, Kind.HIGH) and not _compat.has_forward_rule(eqn):
            return _as_custom_vjp(eqn)
        return eqn

    if structure.has(closed, Kind.VMAP_RULE | Kind.HIGH):
        closed = editing.rewrite(closed, edit)
    return closed if refs.are_given_to_rule(closed) else refs.without_own(closed)


def portable(closed: ClosedJaxpr) -> ClosedJaxpr:
    """The same values, with no mesh, `Ref`, typed key or rule, and nothing that sees a batch."""
    return keys.without_keys(_without_rules(as_written(closed)))


def as_written(closed: ClosedJaxpr) -> ClosedJaxpr:
    """The same with its keys and its rules, and with what sees a batch."""
    return editing.without_mesh(refs.without_own(_compat.low(closed)))


def _as_custom_vjp(eqn: JaxprEqn) -> JaxprEqn:
    """An element is differentiated forward first, which a `custom_vjp` allows and a bare reverse rule does not."""

    def bound(*operands: Any) -> Sequence[Any]:
        return list(_compat.evaluate(eqn, operands))

    expanded = _compat.low(editing.traced_like(eqn, bound))
    f = jax.custom_vjp(lambda *operands: jaxpr_as_fun(expanded)(*operands))
    f.defvjp(functools.partial(jax.vjp, bound), lambda pull, cotangents: pull(cotangents))
    return editing.calling(eqn, editing.traced_like(eqn, f))


def _without_rules(closed: ClosedJaxpr) -> ClosedJaxpr:
    def edit(eqn: JaxprEqn) -> JaxprEqn:
        if not structure.is_a(eqn, _CARRY_RULES):
            return eqn
        if structure.has_custom_rule(eqn):
            return editing.calling(eqn, structure.callee(eqn))
        impl = editing.traced_like(eqn, functools.partial(eqn.primitive.impl, **eqn.params))
        return editing.calling(eqn, _without_rules(as_written(impl)))

    return editing.rewrite(closed, edit) if structure.has(closed, _CARRY_RULES) else closed
