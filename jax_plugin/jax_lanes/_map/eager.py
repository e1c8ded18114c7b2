"""Runs a call outside `jax.jit`, and compiles it as seldom as possible.

The function is traced on every call, as by `jax.vmap`, so what it reads from its surroundings is never stale. Python
numbers and small host arrays are compiled in, where they fold. One that turns out to change from call to call becomes
an operand from then on, so a sweep over a parameter compiles twice and not once for each value.
"""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Hashable, Iterator, Mapping
from contextlib import nullcontext
from typing import Any

import jax
import numpy as np
from jax.interpreters import xla

from jax_lanes import _compat
from jax_lanes._map import fallback, jaxprs, program
from jax_lanes._map.element import Call, Element
from jax_lanes._map.jaxprs.substitution import Site, constants, with_operands_at
from jax_lanes._map.primitive import map_p


@map_p.def_impl
def _run(*operands: Any, call: Call) -> list[jax.Array]:
    call, tables = _without_tables(call)
    first, numbers = _prepare(_SameValues(call))
    # The user's constants would have been compiled in, so the transfer guard has nothing to say about them.
    is_own = any(not isinstance(x, jax.Array) for x in [*numbers, *tables])
    with fallback.warning_every_time(first), jax.transfer_guard_host_to_device("allow") if is_own else nullcontext():
        return xla.apply_primitive(map_p, *numbers, *tables, *operands, call=first)


class _SameValues:
    """A call as the key of a cache: it stands for every call that computes the same values."""

    def __init__(self, call: Call) -> None:
        self._call, self._key = weakref.ref(call), call.fingerprint

    def call(self) -> Call:
        """The call without its derivative rules, whose closures may hold anything. It is there on a miss only."""
        call = self._call()
        assert call is not None
        element = Element(call.element.portable, call.element.origin, call.element.too_costly)
        return dataclasses.replace(call, element=element)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _SameValues) and self._key == other._key


def _without_tables(call: Call) -> tuple[Call, list[Any]]:
    """A jitted function in `f` keeps what it closes over as constants, which the caches would then keep alive."""
    if not jaxprs.holds_table(_compat.low(call.jaxpr)):
        return call, []
    found = constants(call.element.portable, lambda eqn: any(map(jaxprs.holds_table, jaxprs.bodies(eqn))))
    tables = {site: (aval, value) for site, aval, value in found if jaxprs.is_table(value)}
    general = _with_operands_at(call, {site: aval for site, (aval, _) in tables.items()})
    return general, [value for _, value in tables.values()]


@_compat.cache
def _first_alike(key: _SameValues) -> Call:
    """JAX finds an executable again only if it gets the very same parameter."""
    return key.call()


@_compat.cache
def _prepare(key: _SameValues) -> tuple[Call, list[np.ndarray]]:
    """The call to run instead, and the constants that go before the operands."""
    call = key.call()
    found = {site: (aval, np.asarray(value, aval.dtype)) for site, aval, value in _constants(call.jaxpr)}
    history = _history((call.element.origin, *((site, aval) for site, (aval, _) in found.items())))
    changing = [site for site, (_, value) in found.items() if history.has_changed(site, value)]
    if changing:
        general = _with_operands_at(call, {site: found[site][0] for site in changing})
        if call.engine == "xla" or _compiles(general) or not _compiles(call):
            return _first_alike(_SameValues(general)), [found[site][1] for site in changing]
    return call, []


def _compiles(call: Call) -> bool:
    """A function may be within the engine's limits only once its constants have folded."""
    target = program.Target(elements=1, on_gpu=program.default_platform() == "cuda")
    return isinstance(program.compile_element(call, target), program.Program)


class _History(dict[Site, bytes | None]):
    """The value that each constant has always had, if there is one."""

    def has_changed(self, site: Site, value: np.ndarray) -> bool:
        if self.setdefault(site, value.tobytes()) != value.tobytes():
            self[site] = None
        return self[site] is None


@_compat.cache
def _history(outline: Hashable) -> _History:
    """Two functions with one outline lose only some folding, since what runs is always made from the call itself."""
    return _History()


def _constants(closed: Any) -> Iterator[tuple[Site, Any, Any]]:
    # A jitted function gets its numbers as arguments already.
    for site, aval, value in constants(closed, lambda eqn: not jaxprs.is_users_jit(eqn)):
        if jaxprs.is_small_host_array(value) and aval.dtype != jax.dtypes.float0:
            yield site, aval, value


def _with_operands_at(call: Call, avals: Mapping[Site, Any]) -> Call:
    """The same call, with a leading shared operand in place of the constant at each site."""
    element = Element(with_operands_at(call.element.portable, avals), call.element.origin, call.element.too_costly)
    return call.of(element, [*[()] * len(avals), *call.operand_dims], call.result_dims)
