"""Writes a call as other operations, whose derivative is cheaper than its own."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, JaxprEqn

from jax_lanes._map import jaxprs, plan
from jax_lanes._map.autodiff.custom import rules_hold
from jax_lanes._map.autodiff.linear import Tangent
from jax_lanes._map.autodiff.partial import pick
from jax_lanes._map.element import Call, Element
from jax_lanes._map.jaxprs import prologue, structure
from jax_lanes._map.jaxprs.portable import sees_the_batch
from jax_lanes._map.primitive import apply
from jax_lanes._map.run import at_once


def cheaper(call: Call, operands: Sequence[Any], moving: Sequence[int]) -> Callable[..., list[Any]] | None:
    """A function of the call's operands that gives its results, if there is one to prefer."""
    plain = _as_plain_vmap(call, operands)
    if plain and not call.shares_a_scan:
        return plain
    return _with_shared_work_first(call, operands, moving) or plain


def _as_plain_vmap(call: Call, operands: Sequence[Any]) -> Callable[..., list[Any]] | None:
    """The call as JAX would differentiate it, if it runs as `jax.vmap` and its custom rules may run so too."""

    def needs_care(eqn: JaxprEqn) -> bool:
        is_counted = call.max_steps is not None and jaxprs.is_loop(eqn)
        return is_counted or jaxprs.is_flow(eqn) or eqn.primitive.name == "linear_call"

    if isinstance(call.element, Tangent) or any(call.summed) or call.keeps_zeros or _has_mesh(operands):
        return None
    if plan.is_best_differentiated_as_written(call, call.grid(operands)) and _has_rules_for_vmap(call):
        return lambda *xs: at_once.vmapped(call, call.element, xs)
    if call.engine == "native" or any(map(needs_care, jaxprs.walk(call.jaxpr))):
        return None
    if not plan.is_plain_vmap(call, call.grid(operands)) or rules_hold(call.jaxpr, needs_care):
        return None
    return lambda *xs: at_once.vmapped(call, call.element, xs)


def _has_rules_for_vmap(call: Call) -> bool:
    """Whether each loop is inside a rule of the library that steers it, and no other rule has control flow."""

    def is_of_library(eqn: JaxprEqn) -> bool:
        return jaxprs.holds(eqn, lambda inner: sees_the_batch(inner) or jaxprs.is_callback(inner))

    outside_rules = jaxprs.walk(call.jaxpr, lambda eqn: not jaxprs.has_custom_rule(eqn))
    return not any(map(jaxprs.is_while, outside_rules)) and not rules_hold(call.jaxpr, jaxprs.is_flow, is_of_library)


def _with_shared_work_first(
    call: Call, operands: Sequence[Any], moving: Sequence[int]
) -> Callable[..., list[Any]] | None:
    """The call in two parts, so that the backward pass of shared work runs once and not for each element."""
    shared = [not dims for dims in call.operand_dims]
    if isinstance(call.element, Tangent) or all(shared) or not any(pick(shared, moving)) or 0 in call.grid(operands):
        return None
    counts_steps = call.max_steps is not None
    if _has_mesh(operands) or not (
        parts := prologue.split(call.jaxpr, shared, counts_steps=counts_steps, for_derivative=True)
    ):
        return None
    first, rest = _once(call, parts.prologue), call.rest_after(parts)
    return lambda *xs: apply(
        rest, [*first(*itertools.compress(xs, shared)), *itertools.compress(xs, call.operand_dims)]
    )


def _once(call: Call, shared_work: ClosedJaxpr) -> Callable[..., list[Any]]:
    """What runs the shared work of a call: XLA, or the planner's way for one element if it has a scan."""
    # What comes out of a branch that no element takes gets a cotangent of zero, and may well be NaN itself.
    keeps_zeros = any(map(jaxprs.is_flow, jaxprs.walk(call.jaxpr)))
    eqns = list(jaxprs.walk(shared_work))
    is_planned = any(map(structure.is_scan, eqns)) and not any(
        jaxprs.is_flow(eqn) or structure.needs_xla(eqn) for eqn in eqns
    )
    element, counts = Element(shared_work, call.element.origin), (len(shared_work.in_avals), len(shared_work.out_avals))
    if is_planned and call.engine != "xla":
        one = Call(element, ((0,),) * counts[0], ((0,),) * counts[1], "auto", None, keeps_zeros=keeps_zeros)
        return lambda *xs: [y[0] for y in apply(one, [jnp.asarray(x)[None] for x in xs])]
    if keeps_zeros:
        return lambda *xs: apply(Call(element, ((),) * counts[0], ((),) * counts[1], "xla", None, keeps_zeros=True), xs)
    return element


def _has_mesh(operands: Sequence[Any]) -> bool:
    """An element's types name no mesh, so its operations cannot run on arrays whose types do."""
    return not all(jax.typeof(x).sharding.mesh.empty for x in operands) or not jax.sharding.get_abstract_mesh().empty
