"""Ends the loops of idle elements where all elements must take a branch or a loop together.

An element is idle in a branch that it has not chosen, and after its last step. An operation on the whole batch may
still read what it computes there, so it goes on as under `jax.vmap`, but only for as long as that is no hang.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import lax
from jax.extend.core import JaxprEqn

from jax_lanes import _compat
from jax_lanes._compat import ClosedJaxpr
from jax_lanes._map.jaxprs import editing, interpreter, structure
from jax_lanes._map.jaxprs.counters import MOST_HARMLESS
from jax_lanes._map.jaxprs.structure import Filter


def with_idle_loops_bounded(closed: ClosedJaxpr, needs_batch: Filter) -> ClosedJaxpr:
    """The same values for every element. `needs_batch` picks the equations that all elements reach together."""

    def is_at_risk(eqn: JaxprEqn) -> bool:
        is_entered = structure.is_flow(eqn) and bool(structure.bodies(eqn))
        return is_entered and structure.holds(eqn, structure.is_while) and structure.holds(eqn, needs_batch)

    def outermost(closed: Any, *operands: Any) -> list[Any]:
        return interpreter.evaluate(closed, operands, rule)

    def rule(eqn: JaxprEqn, operands: list[Any]) -> Sequence[Any]:
        if is_at_risk(eqn):
            return _equation(eqn, False, jnp.int32(MOST_HARMLESS), operands)[1:]
        if _is_entered(eqn) and structure.holds(eqn, is_at_risk):
            return interpreter.with_bodies(
                eqn, operands, [functools.partial(outermost, x) for x in structure.bodies(eqn)]
            )
        return _compat.evaluate(eqn, operands)

    if not any(map(is_at_risk, structure.outside_rules(closed))):
        return closed
    return editing.named_like(editing.trace(functools.partial(outermost, closed), closed.in_avals)[0], closed)


def _is_entered(eqn: JaxprEqn) -> bool:
    return bool(structure.bodies(eqn)) and not structure.has_custom_rule(eqn)


def _call(closed: Any, is_idle: Any, left: Any, *operands: Any) -> list[Any]:
    """How many idle steps the element has `left` afterwards, then the results."""

    def rule(eqn: JaxprEqn, operands: list[Any]) -> Sequence[Any]:
        nonlocal left
        if not _is_entered(eqn) or not structure.is_or_holds(eqn, structure.is_while):
            return _compat.evaluate(eqn, operands)
        left, *results = _equation(eqn, is_idle, left, operands)
        return results

    results = interpreter.evaluate(closed, operands, rule)
    return [left, *results]


def _equation(eqn: JaxprEqn, is_idle: Any, left: Any, operands: list[Any]) -> list[Any]:
    """`jax.vmap` throws away what an idle element computes, and with it the steps that it has spent."""
    bodies = [functools.partial(_call, body) for body in structure.bodies(eqn)]
    if structure.is_branch(eqn):
        arms = [functools.partial(arm, is_idle | (operands[0] != k)) for k, arm in enumerate(bodies)]
        return lax.switch(operands[0], arms, left, *operands[1:])
    if structure.is_scan(eqn):
        consts, start, rows = structure.split_scan_operands(eqn, operands)
        return interpreter.scan_like(
            eqn, lambda xs, row: bodies[0](is_idle, xs[0], *consts, *xs[1:], *row), [left, *start], rows
        )
    if not structure.is_while(eqn):
        return bodies[0](is_idle, left, *operands)
    (test, body), (test_consts, consts, start) = bodies, structure.split_while_operands(eqn, operands)

    def tested(left: Any, *carry: Any) -> tuple[Any, ...]:
        left, again = test(is_idle, left, *test_consts, *carry)
        return again & (left > 0), left, *carry

    def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
        again, left, *carry = state
        return tested(*body(is_idle | ~again, left - jnp.asarray(is_idle, left.dtype), *consts, *carry))

    return list(lax.while_loop(lambda state: state[0], step, tested(left, *start))[1:])
