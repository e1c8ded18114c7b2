"""Puts new operands in place of values deep inside a jaxpr."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

from jax import lax
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from jax_lanes import _compat
from jax_lanes._map import jaxprs
from jax_lanes._map.element import trace

Site = tuple[Hashable, ...]
"""The path through nested jaxprs to a constant, or to one of the `RESULTS` of an equation, which go together."""

RESULTS = "results"


def name(number: int, eqn: JaxprEqn) -> Hashable:
    """An equation's part of a path."""
    return number, eqn.primitive


def bodies(eqn: JaxprEqn) -> Sequence[Any]:
    """The jaxprs that can be given more operands."""
    if jaxprs.is_while(eqn) and not jaxprs.is_vmapped_while(eqn):
        return eqn.params["cond_jaxpr"], eqn.params["body_jaxpr"]
    if jaxprs.is_branch(eqn):
        return eqn.params["branches"]
    if eqn.primitive.name == "scan":
        return [eqn.params["jaxpr"]]
    return [callee] if (callee := jaxprs.callee(eqn)) else []


def with_operands_at(closed: ClosedJaxpr, avals: Mapping[Site, Any]) -> ClosedJaxpr:
    """The same values, from a leading operand in place of each site. Custom derivative rules on the way are lost."""
    around = {site[:length] for site in avals for length in range(len(site))}

    def f(*values: Any) -> list[Any]:
        return _Substitution(dict(zip(avals, values, strict=False)), around).call(closed, (), *values[len(avals) :])

    traced = trace(f, [*avals.values(), *closed.in_avals])[0]
    info = traced.jaxpr.debug_info._replace(func_src_info=closed.jaxpr.debug_info.func_src_info)
    return ClosedJaxpr(traced.jaxpr.replace(debug_info=info), traced.consts)


@dataclasses.dataclass
class _Substitution:
    """Evaluates a jaxpr with other values at some sites."""

    values: Mapping[Site, Any]
    around: Collection[Site]
    """The paths that lead to those sites."""

    def call(self, closed: Any, at: Site, *operands: Any) -> list[Any]:
        jaxpr = getattr(closed, "jaxpr", closed)
        consts = [self.values.get((*at, "constant", k), x) for k, x in enumerate(getattr(closed, "consts", ()))]
        known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*consts, *operands], strict=True))

        def read(atoms: Sequence[Any], at: Site) -> list[Any]:
            return [
                self.values.get((*at, k), x.val) if isinstance(x, Literal) else known[x] for k, x in enumerate(atoms)
            ]

        for n, eqn in enumerate(jaxpr.eqns):
            here = (*at, name(n, eqn))
            known.update(zip(eqn.outvars, self._equation(eqn, here, read(eqn.invars, here)), strict=True))
        return read(jaxpr.outvars, (*at, "result"))

    def _equation(self, eqn: JaxprEqn, at: Site, operands: list[Any]) -> Sequence[Any]:
        if (*at, RESULTS) in self.around:
            return [self.values[*at, RESULTS, k] for k in range(len(eqn.outvars))]
        inner = [functools.partial(self.call, body, (*at, k)) for k, body in enumerate(bodies(eqn))]
        if not any((*at, k) in self.around for k in range(len(inner))):
            return _compat.evaluate(eqn, operands)
        if jaxprs.is_branch(eqn):
            return lax.switch(operands[0], inner, *operands[1:])
        if jaxprs.is_while(eqn):
            (test, step), (of_test, of_step, start) = inner, jaxprs.split_while_operands(eqn, operands)
            return lax.while_loop(lambda xs: test(*of_test, *xs)[0], lambda xs: step(*of_step, *xs), start)
        if eqn.primitive.name != "scan":
            return inner[0](*operands)
        consts, start, rows = jaxprs.split_scan_operands(eqn, operands)

        def scanned(carry: list[Any], row: list[Any]) -> tuple[list[Any], list[Any]]:
            results = inner[0](*consts, *carry, *row)
            return results[: len(start)], results[len(start) :]

        carry, ys = lax.scan(scanned, start, rows, *(eqn.params[key] for key in ("length", "reverse", "unroll")))
        return [*carry, *ys]
