"""Runs a call outside `jax.jit`, and compiles it as seldom as possible.

The function is traced on every call, as by `jax.vmap`, so what it reads from its surroundings is never stale. Python
numbers and small host arrays are compiled in, where they fold. One that turns out to change from call to call becomes
an operand from then on, so a sweep over a parameter compiles twice and not once for each value.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn, Literal
from jax.interpreters import xla

from jax_lanes import _compat
from jax_lanes._map import jaxprs, native, plan
from jax_lanes._map.element import Call, Element, trace
from jax_lanes._map.fingerprint import Fingerprint
from jax_lanes._map.primitive import map_p

_REMEMBERED = 512


@map_p.def_impl
def _run(*operands: Any, call: Call) -> list[jax.Array]:
    first, constants = _prepare(_SameValues(call, call.fingerprint))
    with plan.warning_every_time(first):
        return xla.apply_primitive(map_p, *constants, *operands, call=first)


@dataclasses.dataclass(frozen=True)
class _SameValues:
    """A call as the key of a cache: it stands for every call that computes the same values."""

    call: Call = dataclasses.field(compare=False)
    key: Fingerprint


@functools.lru_cache(_REMEMBERED)
def _first_alike(key: _SameValues) -> Call:
    """JAX finds an executable again only if it gets the very same parameter."""
    return key.call


@functools.lru_cache(_REMEMBERED)
def _prepare(key: _SameValues) -> tuple[Call, list[np.ndarray]]:
    """The call to run instead, and the constants that go before the operands."""
    call = key.call
    constants = {site: (aval, np.asarray(value, aval.dtype)) for site, aval, value in _constants(call.jaxpr, ())}
    history = _history((call.element.origin, *((site, aval) for site, (aval, _) in constants.items())))
    changing = [site for site, (_, value) in constants.items() if history.has_changed(site, value)]
    if changing:
        general = _with_operands_at(call, {site: constants[site][0] for site in changing})
        # A function may be within the engine's limits only once its constants have folded.
        if call.engine == "xla" or isinstance(native.compile_element(general), native.Program):
            return _first_alike(_SameValues(general, general.fingerprint)), [constants[site][1] for site in changing]
    return _first_alike(key), []


Site = tuple[Hashable, ...]
"""The path to a constant through nested jaxprs."""


class _History(dict[Site, bytes | None]):
    """The value that each constant has always had, if there is one."""

    def has_changed(self, site: Site, value: np.ndarray) -> bool:
        if self.setdefault(site, value.tobytes()) != value.tobytes():
            self[site] = None
        return self[site] is None


@functools.lru_cache(_REMEMBERED)
def _history(outline: Hashable) -> _History:
    """Two functions with one outline lose only some folding, since what runs is always made from the call itself."""
    return _History()


def _bodies(eqn: JaxprEqn) -> Sequence[Any]:
    """The jaxprs that can be given more operands. A jitted function gets its numbers as arguments already."""
    name, params = eqn.primitive.name, eqn.params
    if jaxprs.is_while(eqn) and not jaxprs.is_vmapped_while(eqn):
        return params["cond_jaxpr"], params["body_jaxpr"]
    if jaxprs.is_branch(eqn):
        return params["branches"]
    if name == "scan":
        return [params["jaxpr"]]
    return [callee] if name != "jit" and (callee := jaxprs.callee(eqn)) else []


def _constants(closed: Any, at: Site) -> Iterator[tuple[Site, Any, Any]]:
    jaxpr = getattr(closed, "jaxpr", closed)
    for k, (var, value) in enumerate(zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True)):
        if jaxprs.is_small_host_array(value):
            yield (*at, "constant", k), var.aval, value
    for name, atoms in [*((_name(n, eqn), eqn.invars) for n, eqn in enumerate(jaxpr.eqns)), ("result", jaxpr.outvars)]:
        for k, atom in enumerate(atoms):
            if isinstance(atom, Literal) and np.asarray(atom.val).dtype != jax.dtypes.float0:
                yield (*at, name, k), atom.aval, atom.val
    for n, eqn in enumerate(jaxpr.eqns):
        for k, body in enumerate(_bodies(eqn)):
            yield from _constants(body, (*at, _name(n, eqn), k))


def _name(number: int, eqn: JaxprEqn) -> Hashable:
    return number, eqn.primitive


def _with_operands_at(call: Call, avals: Mapping[Site, Any]) -> Call:
    """The same call, with a leading shared operand in place of the constant at each site."""
    around = {site[:length] for site in avals for length in range(len(site))}

    def f(*values: Any) -> list[Any]:
        return _Substitution(dict(zip(avals, values, strict=False)), around).call(call.jaxpr, (), *values[len(avals) :])

    element = Element(
        trace(f, [*avals.values(), *call.jaxpr.in_avals])[0], call.element.origin, call.element.too_costly
    )
    return call.of(element, [*[()] * len(avals), *call.operand_dims], call.result_dims)


@dataclasses.dataclass
class _Substitution:
    """Evaluates a jaxpr with other values for some of its constants."""

    values: Mapping[Site, Any]
    around: Collection[Site]
    """The paths that lead to those constants."""

    def call(self, closed: Any, at: Site, *operands: Any) -> list[Any]:
        jaxpr = getattr(closed, "jaxpr", closed)
        consts = [self.values.get((*at, "constant", k), x) for k, x in enumerate(getattr(closed, "consts", ()))]
        known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*consts, *operands], strict=True))

        def read(atoms: Sequence[Any], at: Site) -> list[Any]:
            return [
                self.values.get((*at, k), x.val) if isinstance(x, Literal) else known[x] for k, x in enumerate(atoms)
            ]

        for n, eqn in enumerate(jaxpr.eqns):
            here = (*at, _name(n, eqn))
            known.update(zip(eqn.outvars, self._equation(eqn, here, read(eqn.invars, here)), strict=True))
        return read(jaxpr.outvars, (*at, "result"))

    def _equation(self, eqn: JaxprEqn, at: Site, operands: list[Any]) -> Sequence[Any]:
        bodies = [functools.partial(self.call, body, (*at, k)) for k, body in enumerate(_bodies(eqn))]
        if not any((*at, k) in self.around for k in range(len(bodies))):
            return _compat.evaluate(eqn, operands)
        if jaxprs.is_branch(eqn):
            return lax.switch(operands[0], bodies, *operands[1:])
        if jaxprs.is_while(eqn):
            (test, step), (of_test, of_step, start) = bodies, jaxprs.split_while_operands(eqn, operands)
            return lax.while_loop(lambda xs: test(*of_test, *xs)[0], lambda xs: step(*of_step, *xs), start)
        if eqn.primitive.name != "scan":
            return bodies[0](*operands)
        consts, start, rows = jaxprs.split_scan_operands(eqn, operands)

        def scanned(carry: list[Any], row: list[Any]) -> tuple[list[Any], list[Any]]:
            results = bodies[0](*consts, *carry, *row)
            return results[: len(start)], results[len(start) :]

        carry, ys = lax.scan(scanned, start, rows, *(eqn.params[name] for name in ("length", "reverse", "unroll")))
        return [*carry, *ys]
