"""Recognises what Equinox has fitted to `jax.vmap`: loops and checks that the whole batch takes together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn

from jax_lanes._map.jaxprs import dependence, editing, structure
from jax_lanes._map.jaxprs.portable import reduces_the_batch


def is_check(eqn: JaxprEqn) -> bool:
    """Whether it is a branch that either passes its operands on, or has callbacks replace them all, by raising."""
    if not (failing := _only_arm(eqn)) or not failing.eqns or not all(map(structure.is_callback, failing.eqns)):
        return False
    passing = eqn.params["branches"][0].jaxpr
    replaced = {
        id(var) for var, twin in zip(failing.invars, passing.invars, strict=True) if _is_in(twin, passing.outvars)
    }
    reads_them = any(id(atom) in replaced for callback in failing.eqns for atom in callback.invars)
    return not reads_them and all(_is_in(atom, failing.eqns[-1].outvars) for atom in failing.outvars)


def guarded(eqn: JaxprEqn) -> JaxprEqn | None:
    """If the branch is a shortcut past another that most batches do not need, the other."""
    arm = _only_arm(eqn)
    if not arm or not arm.eqns or not _only_arm(inner := arm.eqns[-1]):
        return None
    return inner if all(_is_in(atom, inner.outvars) for atom in arm.outvars) else None


def batch_only_steers(written: ClosedJaxpr) -> bool:
    """Whether what is reduced over the batch reaches no result, but through checks, shortcuts and Equinox's own loops.

    Inside those a solver may also ask the batch whether to compute again what some elements have kept.
    """

    def taking(branch: JaxprEqn, arm: int) -> JaxprEqn:
        return editing.calling(branch.replace(invars=branch.invars[1:]), branch.params["branches"][arm])

    def passed(eqn: JaxprEqn) -> JaxprEqn:
        if is_check(eqn):
            return taking(eqn, arm=0)
        return taking(eqn, arm=1) if guarded(eqn) else eqn

    unchecked = editing.rewrite(written, passed)
    loops = filter(_is_masked_loop, structure.walk(unchecked))
    in_loops = {id(eqn) for loop in loops for eqn in structure.nested(loop)}

    def leaks(eqn: JaxprEqn) -> bool:
        return reduces_the_batch(eqn) and id(eqn) not in in_loops

    return not any(dependence.of_results(unchecked, [False] * len(unchecked.in_avals), leaks))


def _is_masked_loop(eqn: JaxprEqn) -> bool:
    """Whether it is Equinox's own loop, whose steps leave the elements that have finished as they are."""

    def has(part: str, *names: str) -> bool:
        return any(inner.primitive.name in names for inner in structure.walk(eqn.params[part]))

    return (
        structure.is_while(eqn)
        and has("cond_jaxpr", "nonbatchable")
        and has("body_jaxpr", "select_if_vmap", "maybe_set")
    )


def _only_arm(eqn: JaxprEqn) -> Jaxpr | None:
    """The second arm of a `cond` whose first does nothing."""
    if not structure.is_branch(eqn) or eqn.effects or len(arms := eqn.params["branches"]) != 2 or arms[0].eqns:
        return None
    return arms[1].jaxpr


def _is_in(atom: Any, atoms: Sequence[Any]) -> bool:
    return any(atom is other for other in atoms)
