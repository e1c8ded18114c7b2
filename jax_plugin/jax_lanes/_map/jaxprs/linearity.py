"""Proves that a jaxpr is linear in some of its values, from a list of the operations that keep it so."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from jax_lanes import _compat
from jax_lanes._map.jaxprs import dependence, editing, structure
from jax_lanes._map.jaxprs.dependence import Analysis, Flags
from jax_lanes._primitives import Kind

# A comparison of such a value is no longer linear, and is found as such; what steers need not be followed.
_CARRIES = Analysis(steers=False)


def is_linear(closed: Any, flags: Sequence[bool], results: Sequence[bool]) -> bool:
    """Whether the flagged results are a linear function of the flagged inputs, with no constant term."""
    if not keeps_linear(closed, flags, _CARRIES):
        return False
    others = [not flag for flag in flags]
    return not any(map(all, zip(dependence.of_results(closed, others, _MAY_BE_NONZERO), results, strict=True)))


def keeps_linear(closed: Any, flags: Sequence[bool], how: Analysis) -> bool:
    """Whether every operation on a value that the analysis flags is linear in those."""
    return all(_is_linear_in(eqn, given) for eqn, given, _ in dependence.walk(closed, flags, how) if any(given))


def _is_linear_in(eqn: JaxprEqn, flags: Flags) -> bool:
    kind = structure.kind(eqn)
    if structure.bodies(eqn):
        return Kind.REVERSE_RULE not in kind
    if structure.is_map(eqn):
        return is_linear(eqn.params["call"].jaxpr, flags, [False] * len(eqn.outvars))
    if not any(structure.is_inexact(var.aval) for var in eqn.outvars):
        return not eqn.outvars
    if structure.is_vmapped_while(eqn):
        return _is_linear_loop(eqn, flags)
    if Kind.PRODUCT in kind:
        return sum(flags) == 1
    if Kind.QUOTIENT in kind:
        return not flags[1]
    if Kind.SOLVE in kind:
        return not any(flags[:-1])
    # Whoever gave a primitive a rule to transpose it has declared it linear.
    is_declared = not kind & (Kind.PURE | Kind.ONLY_TRANSPOSED) and _compat.has_transpose(eqn.primitive)
    return Kind.LINEAR in kind or (is_declared and Kind.VMAP_RULE not in kind)


def _is_linear_loop(eqn: JaxprEqn, flags: Flags) -> bool:
    loop, flags = editing.with_scalar_test(eqn), (*flags[: eqn.params["cond_nconsts"]], *flags)
    return all(keeps_linear(*body, _CARRIES) for body in dependence.of_bodies(loop, flags, _CARRIES))


def _may_be_nonzero(eqn: JaxprEqn, flags: Flags) -> bool | None:
    kind = structure.kind(eqn)
    if structure.bodies(eqn):
        return None
    terms = [flag for atom, flag in zip(eqn.invars, flags, strict=True) if structure.is_inexact(atom.aval)]
    if eqn.primitive is lax.gather_p and eqn.params["mode"] == lax.GatherScatterMode.FILL_OR_DROP:
        return flags[0] or eqn.params["fill_value"] != 0
    if Kind.LINEAR in kind:
        return any(terms) if terms else any(flags)
    if kind & (Kind.QUOTIENT | Kind.SOLVE):
        return flags[0 if Kind.QUOTIENT in kind else -1]
    # A product, or a primitive that is declared linear, is zero if its linear operand is.
    return all(terms) if Kind.PRODUCT in kind or Kind.PURE not in kind else True


def _is_nonzero(value: Any) -> bool:
    return isinstance(value, jax.Array) or np.asarray(value).dtype == jax.dtypes.float0 or bool(np.any(value))


_MAY_BE_NONZERO = Analysis(_may_be_nonzero, _is_nonzero, steers=False)
