"""Takes work on large arrays that is the same for all elements out of the function, for XLA to do once.

The engine computes a shared scalar once, but an array that it holds belongs to one element.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from jax_lanes import _compat
from jax_lanes._map import jaxprs, substitution, traits
from jax_lanes._map.element import trace
from jax_lanes._map.substitution import Site

# The engine reads through these for nothing.
_VIEWS = frozenset(
    {"broadcast_in_dim", "copy", "dynamic_slice", "gather", "pad", "reshape", "rev", "slice", "squeeze", "transpose"}
)
# These go over a whole array, however little of their result is read.
_SWEEPS = (
    *("arg", "cum", "reduce", "sort", "top_k", "dot_general", "conv_general", "fft", "scan", "random_bits"),
    *("lu", "cholesky", "triangular_solve", "eigh", "qr", "geqrf", "svd"),
)
# An elementwise function of a larger table is cheaper to compute for just the entries that are read.
_LARGEST_RESULT = 1 << 18
# A function that calls another twice, many levels deep, has more paths than can be followed.
_MOST_EQUATIONS = 20_000


class Split(NamedTuple):
    prologue: ClosedJaxpr
    """From the shared operands to those that the rest needs."""
    rest: ClosedJaxpr
    """From those and then the mapped operands to the results."""


def split(
    closed: ClosedJaxpr, shared: Sequence[bool], *, counts_steps: bool, for_derivative: bool = False
) -> Split | None:
    """None if there is nothing to take out. With `counts_steps`, every loop stays where it is.

    `for_derivative` keeps the derivatives as well as the values. It takes nothing out of a branch or a loop, where it
    might add NaN without having run, and no `custom_vjp`, whose rule need not be linear.
    """
    if not any(map(_is_of_interest, jaxprs.walk(closed))):
        return None
    search = _Search(counts_steps, for_derivative)

    def f(*values: Any) -> list[Any]:
        given = iter(values)
        search.follow(closed, (), [_Known.table(next(given)) if flag else None for flag in shared])
        return [*search.found.values(), *values]

    prologue = trace(f, list(itertools.compress(closed.in_avals, shared)))[0]
    if not search.found:
        return None
    rest = substitution.with_operands_at(closed, dict(zip(search.found, prologue.out_avals, strict=False)))
    is_mapped = [False] * len(search.found) + [not flag for flag in shared]
    order = sorted(range(len(is_mapped)), key=is_mapped.__getitem__)
    consts = list(zip(rest.jaxpr.constvars, rest.consts, strict=True))
    rest = jaxprs.with_inputs(rest.jaxpr, consts, [rest.jaxpr.invars[k] for k in order])
    rest, used = jaxprs.pruned(rest, [True] * len(rest.out_avals), keep=sorted(is_mapped))
    return Split(jaxprs.pruned(prologue, used[: len(prologue.out_avals)], keep=[True] * sum(shared))[0], rest)


class _Known(NamedTuple):
    """A value that is the same for all elements."""

    value: Any
    is_table: bool
    """Whether it is large and has data behind it, as zeros with a few entries set have not."""

    @staticmethod
    def table(value: Any) -> _Known:
        return _Known(value, _is_large(jax.typeof(value)))


@dataclasses.dataclass
class _Search:
    """Evaluates all that is known, and notes the results that are worth keeping."""

    counts_steps: bool
    for_derivative: bool
    found: dict[Site, Any] = dataclasses.field(default_factory=dict)
    visited: int = 0

    def follow(self, closed: Any, at: Site, operands: Sequence[_Known | None]) -> list[_Known | None]:
        jaxpr = getattr(closed, "jaxpr", closed)
        consts = map(_Known.table, getattr(closed, "consts", ()))
        known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*consts, *operands], strict=True))

        def read(atoms: Sequence[Any]) -> list[_Known | None]:
            return [_Known.table(x.val) if isinstance(x, Literal) else known.get(x) for x in atoms]

        for n, eqn in enumerate(jaxpr.eqns):
            self.visited += 1
            here, given = (*at, substitution.name(n, eqn)), read(eqn.invars)
            if all(given) and not self._must_stay(eqn) and not jaxprs.holds(eqn, self._must_stay):
                known.update(zip(eqn.outvars, self._evaluate(eqn, here, list(filter(None, given))), strict=True))
            elif self.visited < _MOST_EQUATIONS and jaxprs.holds(eqn, _is_of_interest):
                known.update(zip(eqn.outvars, self._enter(eqn, here, given), strict=False))
        return read(jaxpr.outvars)

    def _must_stay(self, eqn: JaxprEqn) -> bool:
        """What is taken out may run in vain, since it may come from a branch that no element takes."""
        stays = (self.counts_steps and jaxprs.is_loop(eqn)) or (self.for_derivative and jaxprs.is_custom_vjp(eqn))
        return stays or bool(eqn.effects) or not traits.always_ends(eqn)

    def _evaluate(self, eqn: JaxprEqn, at: Site, operands: list[_Known]) -> list[_Known]:
        results = _compat.evaluate(eqn, [operand.value for operand in operands])
        reads_table = any(operand.is_table for operand in operands)
        sweeps = _sweeps(eqn) or jaxprs.holds(eqn, _sweeps)
        limit = max([_LARGEST_RESULT, *(jaxprs.size(atom.aval) for atom in eqn.invars if sweeps)])
        fits = all(jaxprs.size(var.aval) <= limit and _can_be_operand(var.aval) for var in eqn.outvars)
        if fits and (sweeps or _reads_length(eqn) or (reads_table and eqn.primitive.name not in _VIEWS)):
            self.found.update({(*at, substitution.RESULTS, k): result for k, result in enumerate(results)})
        return [_Known.table(result) if reads_table or sweeps else _Known(result, False) for result in results]

    def _enter(self, eqn: JaxprEqn, at: Site, operands: list[_Known | None]) -> list[_Known | None]:
        """What is known of the results, which is nothing unless the equation is a mere call."""
        if self.for_derivative and eqn.primitive.name != "jit":
            return []
        bodies = substitution.bodies(eqn)
        if jaxprs.is_while(eqn):
            givens = list(jaxprs.split_while_operands(eqn, operands)[:2])
        elif jaxprs.is_loop(eqn):
            givens = [jaxprs.split_scan_operands(eqn, operands)[0]]
        elif jaxprs.is_branch(eqn):
            givens = [operands[1:]] * len(bodies)
        else:
            return self.follow(bodies[0], (*at, 0), operands) if bodies else []
        for k, (body, given) in enumerate(zip(bodies, givens, strict=False)):
            self.follow(body, (*at, k), given + [None] * (len(body.in_avals) - len(given)))
        return []


def _is_of_interest(eqn: JaxprEqn) -> bool:
    return _reads_length(eqn) or any(_is_large(atom.aval) for atom in [*eqn.invars, *eqn.outvars])


def _reads_length(eqn: JaxprEqn) -> bool:
    """Only XLA will know the value of an export's symbolic dimension."""
    return eqn.primitive.name == "dim_as_value"


def _sweeps(eqn: JaxprEqn) -> bool:
    if eqn.primitive.name.startswith("scatter"):
        return _is_large(eqn.invars[2].aval)
    return eqn.primitive.name.startswith(_SWEEPS) and _is_of_interest(eqn)


def _is_large(aval: Any) -> bool:
    return jaxprs.size(aval) > traits.LARGEST_SMALL_ARRAY


def _can_be_operand(aval: Any) -> bool:
    return aval.dtype == bool or jnp.issubdtype(aval.dtype, jnp.number)
