"""Runs a call outside `jax.jit`, and compiles it as seldom as possible.

The function is traced on every call, as by `jax.vmap`, so what it reads from its surroundings is never stale. Python
numbers and small host arrays are compiled in, where they fold. One that turns out to change from call to call becomes
an operand from then on, so a sweep over a parameter compiles twice and not once for each value.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal
from jax.interpreters import xla

from jax_lanes._map import jaxprs, native, plan
from jax_lanes._map.element import Call, Element
from jax_lanes._map.fingerprint import Fingerprint
from jax_lanes._map.primitive import map_p
from jax_lanes._map.substitution import Site, bodies, name, with_operands_at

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


def _constants(closed: Any, at: Site) -> Iterator[tuple[Site, Any, Any]]:
    jaxpr = getattr(closed, "jaxpr", closed)
    for k, (var, value) in enumerate(zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True)):
        if jaxprs.is_small_host_array(value):
            yield (*at, "constant", k), var.aval, value
    for place, atoms in [*((name(n, eqn), eqn.invars) for n, eqn in enumerate(jaxpr.eqns)), ("result", jaxpr.outvars)]:
        for k, atom in enumerate(atoms):
            if isinstance(atom, Literal) and np.asarray(atom.val).dtype != jax.dtypes.float0:
                yield (*at, place, k), atom.aval, atom.val
    for n, eqn in enumerate(jaxpr.eqns):
        # A jitted function gets its numbers as arguments already.
        for k, body in enumerate(() if eqn.primitive.name == "jit" else bodies(eqn)):
            yield from _constants(body, (*at, name(n, eqn), k))


def _with_operands_at(call: Call, avals: Mapping[Site, Any]) -> Call:
    """The same call, with a leading shared operand in place of the constant at each site."""
    element = Element(with_operands_at(call.jaxpr, avals), call.element.origin, call.element.too_costly)
    return call.of(element, [*[()] * len(avals), *call.operand_dims], call.result_dims)
