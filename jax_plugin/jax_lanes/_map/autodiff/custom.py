"""Looks into custom derivative rules, which a function's own jaxpr does not show."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, JaxprEqn

from jax_lanes import _compat
from jax_lanes._map import jaxprs
from jax_lanes._map.autodiff.partial import Partial, pick, varying
from jax_lanes._map.jaxprs import Filter


def rules_hold(
    jaxpr: ClosedJaxpr, wanted: Filter, is_trusted: Filter = lambda _: False, known: frozenset[Any] = frozenset()
) -> bool:
    """Whether a custom rule brings a wanted equation into a derivative of some order. Of a trusted rule, only the
    rules inside its function count.

    A rule often calls its own function, so those that are `known` from a lower order are not followed again.
    """

    def counts(eqn: JaxprEqn) -> bool:
        return jaxprs.has_custom_rule(eqn) and not is_trusted(eqn)

    fresh = [
        eqn for eqn in jaxprs.walk(jaxpr, lambda eqn: not counts(eqn)) if counts(eqn) and _source(eqn) not in known
    ]
    known = known.union(map(_source, fresh))
    return any(
        any(map(wanted, jaxprs.walk(derivative))) or rules_hold(derivative, wanted, known=known)
        for eqn in fresh
        for derivative in _derivatives(eqn)
    )


def _source(eqn: JaxprEqn) -> Any:
    return eqn.params["call_jaxpr"].jaxpr.debug_info.func_src_info


def _derivatives(eqn: JaxprEqn) -> Iterator[ClosedJaxpr]:
    """Forward, and then in reverse if that is by another rule. One that raises will do so if it is ever needed."""
    with contextlib.suppress(Exception):
        alone = jaxprs.trace(lambda *xs: list(_compat.evaluate(eqn, xs)), [atom.aval for atom in eqn.invars])[0]
        partial = Partial.of(alone, range(eqn.params["num_consts"], len(eqn.invars)))
        yield partial.jvp

        def pull(*operands: Any) -> Any:
            f = varying(alone, operands, partial.inputs)
            results, back = jax.vjp(lambda *xs: pick(f(*xs), partial.outputs), *pick(operands, partial.inputs))
            return back(results)

        if any(inner.primitive.name == "custom_lin" for inner in jaxprs.walk(partial.jvp)):
            yield jaxprs.trace(pull, alone.in_avals)[0]
