"""Decides how a call runs on a platform."""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import weakref
from collections.abc import Iterator
from typing import Literal

from jax_lanes._errors import UnsupportedError, warn_of_fallback
from jax_lanes._map import jaxprs, native, traits
from jax_lanes._map.element import Call

# Under `vmap` each element has its own copy of what is summed.
_LARGEST_COPIED_SUM = 64


@dataclasses.dataclass(frozen=True)
class Plan:
    way: Literal["native", "vmap", "loop"]
    reason: str
    program: native.Program | None = None
    is_fallback: bool = False


def decide(call: Call, platform: str | None, *, exporting: bool = False) -> Plan:
    """Raises `UnsupportedError` if the call insists on the engine in vain. An export will run on some other machine."""
    jaxpr = call.element.portable
    backend = native.BACKENDS.get(platform or "")
    if call.engine == "xla":
        return _plain(call, platform, 'engine="xla" was asked for')
    if backend is None:
        return _plain(call, platform, "this platform has no native back end")
    if call.engine == "auto" and not any(call.summed) and is_faster_under_vmap(call):
        return Plan("vmap", "it has no data-dependent control flow, and jax.vmap fuses with its neighbours")
    program = (None if exporting else backend.obstacle()) or native.compile_element(call)
    if isinstance(program, native.Program) and _is_slow_to_compile(call, program, backend):
        program = f'its {program.instructions:,} instructions may take minutes to compile (engine="native" does so)'
    if isinstance(program, native.Program):
        why = "it has data-dependent control flow" if program.diverges else "it is faster there than under jax.vmap"
        return Plan("native", why, program)
    plain = _plain(call, platform, program)
    if call.engine == "native":
        raise refusal(program)
    return dataclasses.replace(plain, is_fallback=plain.way == "loop" or traits.needs_own_steps(jaxpr))


def _is_slow_to_compile(call: Call, program: native.Program, backend: native.Backend) -> bool:
    can_fall_back = call.engine == "auto" and not call.element.too_costly
    return (
        can_fall_back and backend.quick_instructions is not None and program.instructions > backend.quick_instructions
    )


def is_faster_under_vmap(call: Call) -> bool:
    jaxpr = call.element.portable
    if traits.needs_own_steps(jaxpr):
        return False
    program = traits.engine_may_pay(jaxpr) and native.compile_element(call)
    if not isinstance(program, native.Program):
        return True
    return not (program.diverges or traits.engine_pays(jaxpr, has_loop=program.has_loop))


def _plain(call: Call, platform: str | None, reason: str) -> Plan:
    if call.element.too_costly:
        raise UnsupportedError(f"map: {call.element.too_costly}. The native engine does not run it, because {reason}")
    jaxpr = call.element.portable
    sums = sum(jaxprs.size(aval) for aval, summed in zip(jaxpr.out_avals, call.summed, strict=True) if summed)
    # An accelerator is so slow at one element at a time that it pays to do the work of untaken branches.
    harmless = not traits.needs_own_steps(jaxpr) if platform == "cpu" else traits.vmap_gives_same_values(jaxpr)
    return Plan("vmap" if harmless and sums <= _LARGEST_COPIED_SUM else "loop", reason)


def refusal(reason: str) -> UnsupportedError:
    return UnsupportedError(f'map: {reason}; pass engine="auto" to fall back to plain JAX')


def warn(reason: str) -> None:
    warn_of_fallback(f'map: {reason}; falling back to plain JAX (pass engine="xla" to do so without this warning)')


_fallbacks: weakref.WeakKeyDictionary[Call, str] = weakref.WeakKeyDictionary()
_eager = contextvars.ContextVar[Call | None]("eager_call", default=None)


def note_fallback(call: Call, reason: str) -> None:
    """Called while lowering, which JAX does only once for many eager calls."""
    _fallbacks[call] = reason
    if _eager.get() is not call:
        warn(reason)


@contextlib.contextmanager
def warning_every_time(call: Call) -> Iterator[None]:
    token = _eager.set(call)
    try:
        yield
    finally:
        _eager.reset(token)
    if reason := _fallbacks.get(call):
        warn(reason)
