"""Leaves to the last element the callbacks that `jax.vmap` makes once for its whole batch.

A loop that reports its progress then stays each element's own, and its bar ends about when the call does.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import JaxprEqn

from jax_lanes import _compat
from jax_lanes._map import equinox, jaxprs
from jax_lanes._map.element import Call, Element
from jax_lanes._map.jaxprs import dependence, interpreter
from jax_lanes._map.jaxprs.dependence import Analysis
from jax_lanes._map.primitive import map_p


def callbacks(element: Element, batched: Sequence[bool]) -> jaxprs.Equations:
    """Those that happen once for the batch, if the other elements can do without all of them and their results."""
    if not element.effects:
        return frozenset()
    jaxpr = element.portable
    found = frozenset(dependence.shared_effects(jaxpr, batched))
    # A function may be called both with mapped values and without.
    visits = dependence.walk(jaxpr, batched, dependence.OF_VALUES)
    if not found or any(eqn in found and (any(flags) or is_decided) for eqn, flags, is_decided in visits):
        return frozenset()
    if not any(eqn.outvars for eqn in found):
        return found
    is_meter = equinox.reports_on_the_batch(element.jaxpr)
    how, nothing = Analysis(lambda eqn, _: eqn in found or None), [False] * len(batched)
    reached = dependence.walk(jaxpr, nothing, how)
    readers = {eqn for eqn, flags, is_decided in reached if jaxprs.is_callback(eqn) and (any(flags) or is_decided)}
    if any(dependence.of_results(jaxpr, nothing, how)) or not (is_meter or readers <= found):
        return frozenset()
    return found | readers


def guarded(call: Call) -> Callable[..., list[jax.Array]] | None:
    """If the call has such callbacks, a function of its operands that binds it with a guard around each."""
    batches = range(call.rank - call.is_map)
    shared = {d: callbacks(call.element, [d in dims for dims in call.operand_dims]) for d in batches}
    if not (shared := {d: found for d, found in shared.items() if found}):
        return None

    def element(*operands: jax.Array) -> list[Any]:
        is_last = dict(zip(shared, operands, strict=False))

        def evaluate(closed: Any, *operands: Any) -> list[Any]:
            return interpreter.evaluate(closed, operands, rule)

        def rule(eqn: JaxprEqn, operands: list[Any]) -> Sequence[Any]:
            if guards := [is_last[d] for d, found in shared.items() if eqn in found]:
                zeros = [jnp.zeros(var.aval.shape, var.aval.dtype) for var in eqn.outvars]  # type: ignore[attr-defined]
                return lax.cond(jnp.stack(guards).all(), lambda: list(_compat.evaluate(eqn, operands)), lambda: zeros)
            if (bodies := jaxprs.bodies(eqn)) and jaxprs.holds(eqn, jaxprs.is_callback):
                return interpreter.with_bodies(eqn, operands, [functools.partial(evaluate, body) for body in bodies])
            return _compat.evaluate(eqn, operands)

        return evaluate(call.element.portable, *operands[len(shared) :])

    avals = [*[jax.ShapeDtypeStruct((), bool)] * len(shared), *call.element.in_avals]
    with_guards = Element(jaxprs.trace(element, avals)[0], call.element.origin, call.element.too_costly)
    inner = call.of(with_guards, [*((d,) for d in shared), *call.operand_dims], call.result_dims)

    def run(*operands: jax.Array) -> list[jax.Array]:
        grid = call.grid(operands)
        return map_p.bind(*(jnp.arange(grid[d]) == grid[d] - 1 for d in shared), *operands, call=inner)

    return run
