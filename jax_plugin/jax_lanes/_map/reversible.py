"""Reverse mode for a `while_loop`, by replaying it from checkpoints.

To go back over n steps, the states at n/2, 3n/4, 7n/8 and so on are kept on a stack, and each gap is halved in the
same way when its turn comes. That takes about n/2 * log2(n) steps forward, in memory that does not grow with n.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import ClosedJaxpr, JaxprEqn, jaxpr_as_fun, primitives

from jax_lanes import _compat
from jax_lanes._map import jaxprs
from jax_lanes._map.element import trace, with_scalar_test

# Enough to halve 2^14 steps all the way. In a longer loop the last gaps are replayed for each of their steps.
_CHECKPOINTS = 16
# The engine adds to a table's cotangent in place. Without it, each step of each element adds a whole table.
_MOST_VALUES = 4096
_NAME = "lanes_reversible_loop"


def _is_differentiated_through(eqn: JaxprEqn) -> bool:
    return not jaxprs.has_custom_rule(eqn)


def _is_reversible_loop(eqn: JaxprEqn) -> bool:
    return jaxprs.is_custom_vjp(eqn) and eqn.params["call_jaxpr"].jaxpr.debug_info.func_name == _NAME


def has_bare_loop(jaxpr: ClosedJaxpr) -> bool:
    """Whether a `while_loop` lies outside every custom derivative rule."""
    return any(map(jaxprs.is_while, jaxprs.walk(jaxpr, _is_differentiated_through)))


def loops(jaxpr: ClosedJaxpr, complaints: list[str]) -> ClosedJaxpr:
    """The same computation, with a `custom_vjp` on each bare loop.

    Transposing it adds to `complaints` what to say if the result cannot be run natively.
    """
    if not has_bare_loop(jaxpr):
        return jaxpr

    def edit(eqn: JaxprEqn) -> JaxprEqn:
        return _Loop(with_scalar_test(eqn), complaints).equation() if jaxprs.is_while(eqn) else eqn

    return jaxprs.rewrite(jaxpr, edit, enter=_is_differentiated_through)


def bare(jaxpr: ClosedJaxpr) -> ClosedJaxpr:
    """Takes off the rules of `loops` that a pullback still holds, since forward mode could not pass them."""

    def edit(eqn: JaxprEqn) -> JaxprEqn:
        if not _is_reversible_loop(eqn):
            return eqn
        return eqn.replace(primitive=primitives.closed_call_p, params={"call_jaxpr": eqn.params["call_jaxpr"]})

    return jaxprs.rewrite(jaxpr, edit)


class _Loop:
    def __init__(self, eqn: JaxprEqn, complaints: list[str]) -> None:
        self._eqn, self._complaints = eqn, complaints
        self._test, self._body = jaxpr_as_fun(eqn.params["cond_jaxpr"]), jaxpr_as_fun(eqn.params["body_jaxpr"])
        self._has_custom_vjp = any(
            jaxprs.is_custom_vjp(inner) and not _is_reversible_loop(inner)
            for inner in jaxprs.walk(eqn.params["body_jaxpr"])
        )

    def equation(self) -> JaxprEqn:
        def run(*operands: Any) -> list[Any]:
            return list(_compat.evaluate(self._eqn, operands))

        run.__name__ = _NAME
        loop = jax.custom_vjp(run)
        loop.defvjp(self._forward, self._backward, symbolic_zeros=True)
        (call,) = trace(loop, [atom.aval for atom in self._eqn.invars])[0].eqns
        return self._eqn.replace(primitive=call.primitive, params=call.params)

    def _forward(self, *primals: Any) -> tuple[list[Any], Any]:
        operands = [primal.value for primal in primals]
        test_consts, consts, start = jaxprs.split_while_operands(self._eqn, operands)
        moving = self._moving_inputs([primal.perturbed for primal in primals[len(test_consts) :]])
        steps, end = lax.while_loop(
            lambda state: self._test(*test_consts, *state[1])[0],
            lambda state: (state[0] + 1, self._step([*consts, *state[1]], moving)),
            (jnp.zeros((), int), start),
        )
        # Residuals are arrays, so the numbers travel as the structure of a tree.
        return end, (operands, steps, dict.fromkeys(moving))

    def _moving_inputs(self, flags: list[bool]) -> list[int]:
        """The body's inputs that get a tangent on some step. What is done to the others may have no derivative."""
        body, consts = self._eqn.params["body_jaxpr"], self._eqn.params["body_nconsts"]
        inexact = [jnp.issubdtype(aval.dtype, jnp.inexact) for aval in body.in_avals]
        flags, earlier = list(map(operator.and_, flags, inexact)), None
        while flags != earlier and flags[consts:] != inexact[consts:]:
            reached = _compat.results_with_tangents(body, flags)
            earlier, flags = flags, [*flags[:consts], *map(operator.or_, flags[consts:], reached)]
        return [k for k, flag in enumerate(flags) if flag and inexact[k]]

    def _step(self, inputs: list[Any], moving: Collection[int]) -> list[Any]:
        """As under `grad`, a `custom_vjp` gives way to its forward rule, which forward mode can pass."""
        if not self._has_custom_vjp:
            return self._body(*inputs)

        def body(changed: dict[int, Any]) -> list[Any]:
            return self._body(*(changed.get(k, x) for k, x in enumerate(inputs)))

        return jax.vjp(body, {k: inputs[k] for k in moving})[0]

    def _backward(self, residuals: Any, cotangents: Sequence[Any]) -> tuple[Any, ...]:
        operands, steps, moving = residuals
        test_consts, consts, start = jaxprs.split_while_operands(self._eqn, operands)
        inputs = [*consts, *start]
        live = self._live_inputs([not isinstance(cotangent, SymbolicZero) for cotangent in cotangents])
        wanted = [k for k in moving if live[k]]
        carried = [k for k in wanted if k >= len(consts)]
        self._check_size([inputs[k] for k in wanted if k < len(consts)])

        def step_back(carry: list[Any], totals: dict[int, Any]) -> dict[int, Any]:
            before = [*consts, *carry]

            def body(changed: dict[int, Any]) -> list[Any]:
                after = self._body(*(changed.get(k, x) for k, x in enumerate(before)))
                return [after[k - len(consts)] for k in carried]

            (pulled,) = jax.vjp(body, {k: before[k] for k in wanted})[1]([totals[k] for k in carried])
            return {k: pulled[k] if k in carried else totals[k] + pulled[k] for k in wanted}

        given = dict(enumerate(cotangents, len(consts)))
        totals = {k: given[k] if isinstance(given.get(k), jax.Array) else jnp.zeros_like(inputs[k]) for k in wanted}
        totals = _replay(lambda carry: self._step([*consts, *carry], moving), start, steps, step_back, totals)
        return (*[None] * len(test_consts), *map(totals.get, range(len(inputs))))

    def _live_inputs(self, results: list[bool]) -> list[bool]:
        """The body's inputs that reach these results. A zero cotangent on any other could turn into NaN."""
        body = self._eqn.params["body_jaxpr"]
        consts = self._eqn.params["body_nconsts"]
        while True:
            _, used = jaxprs.pruned(body, results, keep=[False] * consts + results)
            if used[consts:] == results:
                return used
            results = used[consts:]

    def _check_size(self, consts: Sequence[Any]) -> None:
        if (values := sum(jnp.size(x) for x in consts if math.isfinite(jaxprs.size(x)))) > _MOST_VALUES:
            self._complaints.append(
                f"reverse mode through the while_loop at {_compat.source_line(self._eqn)} is too costly, since its "
                f"body reads a table or other differentiated arrays of {values} values, and each step of each element "
                "would add a cotangent of them all; read what the loop needs before it, apply jax.lax.stop_gradient "
                "to the table, or use forward mode (jax.jvp)"
            )


def _replay(step: Any, start: list[Any], steps: jax.Array, step_back: Any, totals: Any) -> Any:
    """Folds `step_back(state, totals)` over the state before each step, from the last step to the first."""

    def at(stack: Any, top: jax.Array) -> Any:
        return jax.tree.map(lambda rows: lax.dynamic_index_in_dim(rows, top, keepdims=False), stack)

    def undo(state: tuple[Any, ...]) -> tuple[Any, ...]:
        remaining, top, stack, totals = state
        target = remaining - 1

        def push(pile: tuple[jax.Array, Any]) -> tuple[jax.Array, Any]:
            top, stack = pile
            position, carry = at(stack, top)
            stop = jnp.where(top == _CHECKPOINTS - 2, target, target - (target - position) // 2)
            entry = stop, lax.fori_loop(position, stop, lambda _, carry: step(carry), carry)
            return top + 1, jax.tree.map(
                lambda rows, x: lax.dynamic_update_index_in_dim(rows, x, top + 1, 0), stack, entry
            )

        top, stack = lax.while_loop(lambda pile: at(pile[1][0], pile[0]) < target, push, (top, stack))
        return target, top - 1, stack, step_back(at(stack[1], top), totals)

    zero = jnp.zeros_like(steps)
    stack = jax.tree.map(lambda x: lax.broadcast(x, (_CHECKPOINTS,)), (zero, start))
    return lax.while_loop(lambda state: state[0] > 0, undo, (steps, zero, stack, totals))[3]
