"""`max_steps` in plain JAX: evaluates a jaxpr with a counter in each `while_loop`."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Jaxpr, JaxprEqn, Literal
from jax.interpreters import ad

from jax_lanes import _compat
from jax_lanes._map import jaxprs
from jax_lanes._map.element import with_scalar_test
from jax_lanes._map.faults import FINE, TOO_MANY_STEPS

# As in the engine, which cannot tell a short `scan` from the rounds of a random number generator.
_ALWAYS_ALLOWED = 8

Outcome = tuple[jax.Array, list[Any]]
"""Whether some loop has been cut short, and the values."""


def run(jaxpr: Any, max_steps: int, *operands: Any) -> list[Any]:
    """The results, then the element's status."""
    cut, results = _Bounded(max_steps).call(jaxpr, jnp.bool_(False), operands)
    return [*results, jnp.where(cut, jnp.uint8(TOO_MANY_STEPS), jnp.uint8(FINE))]


@dataclasses.dataclass
class _Bounded:
    max_steps: int

    def call(self, closed: Any, cut: jax.Array, operands: Sequence[Any]) -> Outcome:
        jaxpr: Jaxpr = getattr(closed, "jaxpr", closed)
        inputs = [*getattr(closed, "consts", ()), *operands]
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], inputs, strict=True))

        def read(atoms: Sequence[Any]) -> list[Any]:
            return [atom.val if isinstance(atom, Literal) else values[atom] for atom in atoms]

        for eqn in map(with_scalar_test, jaxpr.eqns):
            cut, results = self._equation(eqn, cut, read(eqn.invars))
            values.update(zip(eqn.outvars, results, strict=True))
        return cut, read(jaxpr.outvars)

    def _equation(self, eqn: JaxprEqn, cut: jax.Array, operands: list[Any]) -> Outcome:
        name, params = eqn.primitive.name, eqn.params
        if name == "while":
            return self._while(eqn, cut, operands)
        if name == "scan":
            return self._scan(eqn, cut, operands)
        if jaxprs.holds(eqn, jaxprs.is_loop):
            if name == "cond":
                branches = [functools.partial(self.call, branch) for branch in params["branches"]]
                return lax.switch(operands[0], branches, cut, operands[1:])
            if name == "lanes_map":
                limit = min(self.max_steps, params["call"].max_steps or self.max_steps)
                eqn = eqn.replace(params={"call": dataclasses.replace(params["call"], max_steps=limit)})
            elif callee := jaxprs.callee(eqn):
                return self.call(callee, cut, operands)
        return cut, list(_compat.evaluate(eqn, operands))

    def _while(self, eqn: JaxprEqn, cut: jax.Array, operands: list[Any]) -> Outcome:
        test_consts, body_consts, start = jaxprs.split_while_operands(eqn, operands)

        def tested(cut: jax.Array, steps: jax.Array, carry: list[Any]) -> tuple[Any, ...]:
            cut, (again,) = self.call(eqn.params["cond_jaxpr"], cut, [*test_consts, *carry])
            cut |= again & (steps >= min(self.max_steps, jnp.iinfo(steps.dtype).max))
            return again & ~cut, cut, steps, carry

        def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
            _, cut, steps, carry = state
            cut, carry = self.call(eqn.params["body_jaxpr"], cut, [*body_consts, *carry])
            return tested(cut, steps + 1, carry)

        _, cut, _, carry = lax.while_loop(lambda state: state[0], step, tested(cut, jnp.zeros((), int), start))
        return cut, carry

    def _scan(self, eqn: JaxprEqn, cut: jax.Array, operands: list[Any]) -> Outcome:
        if eqn.params["length"] > max(self.max_steps, _ALWAYS_ALLOWED):
            return jnp.bool_(True), [ad.zeros_like_aval(var.aval) for var in eqn.outvars]
        consts, start, xs = jaxprs.split_scan_operands(eqn, operands)

        def step(state: Outcome, xs: list[Any]) -> tuple[Outcome, list[Any]]:
            cut, results = self.call(eqn.params["jaxpr"], state[0], [*consts, *state[1], *xs])
            return (cut, results[: len(start)]), results[len(start) :]

        (cut, carry), ys = lax.scan(step, (cut, start), xs, eqn.params["length"], eqn.params["reverse"])
        return cut, [*carry, *ys]
