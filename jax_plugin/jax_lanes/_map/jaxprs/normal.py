"""The normal form of an element's function, in two steps.

`differentiable` keeps every derivative rule, and is what a call holds. `portable` keeps only the values, and is all that
the planner and the ways see. A piece of either is in that form already, so cutting always shrinks.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax
from jax.extend.core import JaxprEqn, jaxpr_as_fun, primitives

from jax_lanes import _compat
from jax_lanes._compat import ClosedJaxpr
from jax_lanes._errors import UnsupportedError
from jax_lanes._map.jaxprs import dependence, editing, keys, linearity, structure
from jax_lanes._primitives import Kind

_CARRY_RULES = Kind.FORWARD_RULE | Kind.REVERSE_RULE | Kind.HAS_IMPL | Kind.REDUCES_BATCH | Kind.REFUSES_BATCH
_SHARD_SUMS = dependence.Analysis(lambda eqn, _: structure.is_a(eqn, Kind.SHARD_SUM) or None, steers=False)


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
    return closed if gives_ref_to_rule(closed) else _without_own_refs(closed)


def gives_ref_to_rule(closed: ClosedJaxpr) -> bool:
    """A rule may use the `Ref` after the function has ended, so no array can stand for it."""
    effects = closed.effects
    may_have_refs = any(map(_compat.makes_ref, effects)) or any(structure.is_ref(v.aval) for v in closed.constvars)
    return may_have_refs and any(
        structure.hides_its_derivative(eqn) and structure.touches_ref(eqn) for eqn in structure.walk(closed)
    )


def portable(closed: ClosedJaxpr) -> ClosedJaxpr:
    """The same values, with no mesh, `Ref`, typed key or rule, and nothing that sees a batch."""
    return keys.without_keys(_without_rules(as_written(closed)))


def as_written(closed: ClosedJaxpr) -> ClosedJaxpr:
    """The same with its keys and its rules, and with what sees a batch."""
    closed = _without_own_refs(_compat.low(closed))
    if structure.has(closed, Kind.SHARD_SUM) and not may_sum_shards_last(closed):
        raise UnsupportedError("map: a derivative rule uses a sum over the shards of a shard_map; move it out of f")
    return editing.without_mesh(closed)


def may_sum_shards_last(closed: ClosedJaxpr) -> bool:
    """Whether each sum over shards only adds to the cotangent of a value that all shards share.

    A call casts such an operand to a varying one, and the transpose of that cast takes the sum after the call.
    """
    flags = [False] * len(closed.in_avals)
    reached = (eqn for eqn, given, _ in dependence.walk(closed, flags, _SHARD_SUMS) if any(given))
    is_cast_back = any(_varies_more(eqn) for eqn in reached if structure.is_a(eqn, Kind.MESH_CAST))
    return not is_cast_back and linearity.keeps_linear(closed, flags, _SHARD_SUMS)


def _varies_more(eqn: JaxprEqn) -> bool:
    before, after = (getattr(atoms[0].aval, "manual_axis_type", None) for atoms in (eqn.invars, eqn.outvars))
    return before != after


def _without_own_refs(closed: ClosedJaxpr) -> ClosedJaxpr:
    return without_refs(closed) if any(map(_compat.makes_ref, closed.effects)) else closed


def without_refs(closed: ClosedJaxpr) -> ClosedJaxpr:
    """Plain arrays for the `Ref`s that it makes or takes. The last values of those that it takes follow its results."""

    def edit(eqn: JaxprEqn) -> JaxprEqn:
        """JAX cannot discharge through every kind of call."""
        called = structure.callee(eqn)
        if not called or not (structure.touches_ref(eqn) or any(map(_compat.makes_ref, eqn.effects))):
            return eqn
        if structure.has_custom_rule(eqn) and not structure.touches_ref(eqn):
            effects = {effect for effect in eqn.effects if not _compat.makes_ref(effect)}
            return eqn.replace(params=eqn.params | {"call_jaxpr": _compat.discharged(called)}, effects=effects)
        is_known = eqn.primitive is primitives.jit_p or structure.is_a(eqn, Kind.CHECKPOINT)
        return eqn if is_known else editing.calling(eqn, called)

    return editing.named_like(_compat.discharged(editing.rewrite(closed, edit)), closed)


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
