"""Puts the equations of jitted functions in place of their calls, in a jaxpr that is about to be lowered."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var, primitives

from jax_lanes import _compat
from jax_lanes._map.jaxprs.structure import Filter


def inlined(jaxpr: Jaxpr, picks: Filter) -> Jaxpr:
    """Each call that is picked goes, unless it has an effect or says where its arrays are to lie."""
    names: dict[Any, Any] = {}
    eqns = list(_equations(jaxpr, names, picks, renames=False))
    return jaxpr.replace(eqns=eqns, outvars=[_read(names, atom) for atom in jaxpr.outvars])


def _read(names: dict[Any, Any], atom: Any) -> Any:
    return atom if isinstance(atom, Literal) else names.get(atom, atom)


def _equations(jaxpr: Jaxpr, names: dict[Any, Any], picks: Filter, *, renames: bool) -> Iterator[JaxprEqn]:
    """A function may be called twice, so each copy `renames` its variables."""
    for eqn in jaxpr.eqns:
        operands = [_read(names, atom) for atom in eqn.invars]
        if eqn.primitive is primitives.jit_p and _compat.only_calls(eqn.params) and picks(eqn):
            closed = eqn.params["jaxpr"]
            inner = _compat.bare(closed)
            consts = [Literal(x, var.aval) for x, var in zip(closed.consts, inner.constvars, strict=True)]
            own = dict(zip([*inner.constvars, *inner.invars], [*consts, *operands], strict=True))
            yield from _equations(inner, own, picks, renames=True)
            names.update(zip(eqn.outvars, (_read(own, atom) for atom in inner.outvars), strict=True))
        else:
            names.update((var, Var(var.aval)) for var in eqn.outvars if renames)
            yield eqn.replace(invars=operands, outvars=[_read(names, var) for var in eqn.outvars])
