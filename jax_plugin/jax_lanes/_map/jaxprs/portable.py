"""Brings an element's jaxpr into the form in which every way gives it the same values."""

from __future__ import annotations

import functools

from jax.extend.core import ClosedJaxpr, JaxprEqn

from jax_lanes import _compat
from jax_lanes._map.jaxprs import editing, structure


def portable(closed: ClosedJaxpr) -> ClosedJaxpr:
    """The same values, with no mesh, no `Ref` of its own, no derivative rule, and nothing that sees a batch."""
    return _without_rules(as_written(closed))


def as_written(closed: ClosedJaxpr) -> ClosedJaxpr:
    """The same, with its rules, and with what sees a batch."""
    return editing.without_mesh(_compat.low(closed))


def as_the_batch_sees_it(closed: ClosedJaxpr) -> ClosedJaxpr:
    """For `dependence` alone: what is reduced over the batch depends on no element."""
    return editing.rewrite(closed, lambda eqn: eqn.replace(invars=[]) if reduces_the_batch(eqn) else eqn)


def without_sequential_vmap(closed: ClosedJaxpr) -> ClosedJaxpr:
    """It asks for what each element gets anyway, and its rule fails when only tangents are batched."""

    def edit(eqn: JaxprEqn) -> JaxprEqn:
        return editing.calling(eqn, eqn.params["call"]) if _compat.is_sequential_vmap(eqn) else eqn

    return editing.rewrite(closed, edit) if any(map(_compat.is_sequential_vmap, structure.walk(closed))) else closed


def sees_the_batch(eqn: JaxprEqn) -> bool:
    """Whether it is one of Equinox's primitives that reduce over the batch under `jax.vmap`, or refuse one."""
    return reduces_the_batch(eqn) or eqn.primitive.name == "nonbatchable"


def reduces_the_batch(eqn: JaxprEqn) -> bool:
    return eqn.primitive.name.startswith("unvmap_")


def _stands_for_its_impl(eqn: JaxprEqn) -> bool:
    return sees_the_batch(eqn) or eqn.primitive.name in ("custom_vmap_call", "custom_linear_solve", "linear_call")


def _has_rule(eqn: JaxprEqn) -> bool:
    return structure.has_custom_rule(eqn) or _stands_for_its_impl(eqn)


def _without_rules(closed: ClosedJaxpr) -> ClosedJaxpr:
    def edit(eqn: JaxprEqn) -> JaxprEqn:
        if not _has_rule(eqn):
            return eqn
        return editing.calling(eqn, eqn.params["call_jaxpr"] if structure.has_custom_rule(eqn) else _traced_impl(eqn))

    return editing.rewrite(closed, edit) if any(map(_has_rule, structure.walk(closed))) else closed


def _traced_impl(eqn: JaxprEqn) -> ClosedJaxpr:
    impl = functools.partial(eqn.primitive.impl, **eqn.params)
    return _without_rules(editing.trace(impl, [atom.aval for atom in eqn.invars])[0])
