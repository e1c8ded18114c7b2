"""Each library picks its own signs for eigenvectors and singular vectors, and each pass of a derivative finds them
anew. So who finds them is settled once for all passes, from the function itself."""

from __future__ import annotations

from typing import Any

from jax import lax
from jax.extend.core import ClosedJaxpr, JaxprEqn

from jax_lanes._map import jaxprs
from jax_lanes._map.autodiff import loops
from jax_lanes._map.element import Finder
from jax_lanes._map.jaxprs import fitted

# Which results of each are vectors.
_VECTORS = {lax.linalg.eigh_p: slice(1), lax.linalg.svd_p: slice(1, None)}
# The entries of a matrix whose spectrum the engine finds faster than a GPU's library, whatever else it has to do.
_OF_A_THREAD = 64
# Up to this side, the CPU engine takes the steps of LAPACK. It is `ITERATED` in the compiler's thresholds.rs.
_AS_LAPACK = 25


def finder(closed: ClosedJaxpr) -> Finder | None:
    """None if the function uses no such vectors."""
    if not (shapes := _matrices(closed)):
        return None
    if any(jaxprs.is_while(eqn) and loops.complaint(eqn, range(len(eqn.invars))) for eqn in jaxprs.walk(closed)):
        return "engine"
    # An element that reaches a callback runs in XLA, but perhaps in one pass only. A failed check ends the call.
    if any(map(jaxprs.is_callback, jaxprs.walk(closed, lambda eqn: not fitted.is_check(eqn)))):
        is_large = any(jaxprs.count([side]) > _AS_LAPACK for shape in shapes for side in shape)
        return "xla" if is_large else "engine on a CPU"
    return "engine on a CPU" if max(map(jaxprs.count, shapes)) > _OF_A_THREAD else "engine"


def _matrices(closed: ClosedJaxpr) -> list[tuple[Any, ...]]:
    """The shapes of those whose vectors are read."""
    if not any(map(jaxprs.finds_spectrum, jaxprs.walk(closed))):
        return []
    live = jaxprs.without_dead_code(closed)
    eqns = list(jaxprs.walk(live))
    bodies = [live.jaxpr, *(body for eqn in eqns for body in jaxprs.inner_jaxprs(eqn))]
    read = {id(atom) for eqn in eqns for atom in eqn.invars} | {id(atom) for body in bodies for atom in body.outvars}

    def has_read_vectors(eqn: JaxprEqn) -> bool:
        return jaxprs.finds_spectrum(eqn) and any(id(var) in read for var in eqn.outvars[_VECTORS[eqn.primitive]])

    avals: list[Any] = [eqn.invars[0].aval for eqn in filter(has_read_vectors, eqns)]
    return [aval.shape[-2:] for aval in avals]
