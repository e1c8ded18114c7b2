"""The normal form of an element's function, in two steps.

`differentiable` keeps every derivative rule, and is what a call holds. `portable` keeps only the values, and is all
that the planner and the ways see. A piece of either is in that form already, so cutting always shrinks.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from jax.extend.core import JaxprEqn, primitives

from jax_lanes import _compat
from jax_lanes._compat import ClosedJaxpr
from jax_lanes._map.jaxprs import editing, keys, refs, rules, structure
from jax_lanes._primitives import Kind

_OPENED = Kind.CALL | Kind.HAS_IMPL | Kind.REDUCES_BATCH | Kind.REFUSES_BATCH


def differentiable(closed: ClosedJaxpr) -> ClosedJaxpr:
    """The same values and derivatives, with plain arrays for the `Ref`s that it makes, unless a rule takes one."""

    def edit(eqn: JaxprEqn) -> JaxprEqn:
        if structure.is_a(eqn, Kind.VMAP_RULE) and not structure.has_vmap_rule(eqn):
            # `sequential_vmap` asks for what each element gets anyway, and fails when only tangents are batched.
            return editing.calling(eqn, eqn.params["call"])
        if structure.is_a(eqn, Kind.HIGH) and not _compat.has_forward_rule(eqn):
            return rules.with_reverse_rule(eqn)
        return eqn

    closed = without_lone_calls(closed, lambda call: not call.element.is_lazy)
    if structure.has(closed, Kind.VMAP_RULE | Kind.HIGH):
        closed = editing.rewrite(closed, edit)
    return closed if refs.are_given_to_rule(closed) else refs.without_own(closed)


def without_lone_calls(closed: Any, picks: Callable[[Any], bool] = lambda _: True) -> Any:
    """With its function in place of each call that has no batch and no settings, so that all is planned as one."""

    def is_lone(eqn: JaxprEqn) -> bool:
        call = eqn.params["call"] if structure.is_map(eqn) else None
        return call is not None and call.rank == 0 and call.has_usual_settings and picks(call)

    def edit(eqn: JaxprEqn) -> JaxprEqn:
        return editing.calling(eqn, without_lone_calls(eqn.params["call"].jaxpr, picks)) if is_lone(eqn) else eqn

    def enters(eqn: JaxprEqn) -> bool:
        return any(structure.has(body, Kind.MAP) for body in structure.bodies(eqn))

    is_affected = any(map(is_lone, structure.walk(closed, enters)))
    return editing.rewrite(closed, edit, enter=enters) if is_affected else closed


def portable(closed: ClosedJaxpr) -> ClosedJaxpr:
    """The same values, with no mesh, `Ref`, typed key or rule, and nothing that sees a batch."""
    return keys.without_keys(_opened(as_written(closed), lambda eqn: structure.is_a(eqn, _OPENED)))


def as_written(closed: ClosedJaxpr) -> ClosedJaxpr:
    """The same with its keys and its rules, and with what sees a batch."""
    return editing.without_mesh(refs.without_own(_compat.low(closed)))


def with_plain_calls(closed: ClosedJaxpr) -> ClosedJaxpr:
    """With a `jit` for each call that only gives XLA a hint. JAX lacks some of a derivative's steps for those."""
    return _opened(closed, lambda eqn: structure.is_a(eqn, Kind.CALL) and not structure.has_custom_rule(eqn))


def _opened(closed: ClosedJaxpr, picks: structure.Filter) -> ClosedJaxpr:
    """With a `jit` of its value in place of each equation that is picked."""

    def is_closed(eqn: JaxprEqn) -> bool:
        return picks(eqn) and eqn.primitive is not primitives.jit_p and not structure.is_a(eqn, Kind.CHECKPOINT)

    def edit(eqn: JaxprEqn) -> JaxprEqn:
        if not is_closed(eqn):
            return eqn
        if called := structure.callee(eqn):
            return editing.calling(eqn, called)
        impl = editing.traced_like(eqn, functools.partial(eqn.primitive.impl, **eqn.params))
        return editing.calling(eqn, _opened(as_written(impl), picks))

    return editing.rewrite(closed, edit) if any(map(is_closed, structure.walk(closed))) else closed
