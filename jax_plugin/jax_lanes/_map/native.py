"""Compiles an element function in the library, and calls the `lanes_map` target."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import json
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.extend.backend
import jax.numpy as jnp
from jax import lax
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from jax_lanes import _compat, _cuda, _nesting, _stablehlo
from jax_lanes._library import library
from jax_lanes._map import jaxprs, prologue
from jax_lanes._map.element import Call, Dims
from jax_lanes._map.fingerprint import Fingerprint, fingerprint

TARGET = "lanes_map"


@dataclasses.dataclass(frozen=True)
class Backend:
    """A platform on which the library handles `lanes_map`."""

    obstacle: Callable[[], str | None] = lambda: None
    """Says what this machine lacks for it, if anything."""
    fail_target: str | None = None
    """The handler that raises for an element that passed `max_steps` on some shard."""
    quick_instructions: int | None = None
    """Past this size a program may take minutes to compile, so `engine="auto"` falls back."""


BACKENDS = {
    "cpu": Backend(fail_target="lanes_too_many_steps"),
    "cuda": Backend(_cuda.obstacle, quick_instructions=12_000),
}


def default_platform() -> str:
    """The name under which lowering rules know the default back end."""
    backend = jax.extend.backend.get_backend()
    return "cuda" if "cuda" in backend.platform_version.lower() else backend.platform


@dataclasses.dataclass(frozen=True)
class Program:
    """An element function that the library has accepted."""

    text: str
    tables: tuple[Any, ...]
    """Constants that go after the call's own operands."""
    prologue: ClosedJaxpr | None
    """From the shared operands to those that the program takes instead, ahead of the mapped ones."""
    can_escape: bool
    """Whether an element can reach a Python callback, and must then be run again by XLA."""
    diverges: bool
    """Whether an element's data can decide a branch or the length of a loop."""
    has_loop: bool
    has_status: bool
    instructions: int

    def listing(self) -> str:
        return _inspect(self.text, with_listing=True)["listing"]


@dataclasses.dataclass(frozen=True)
class _Request:
    call: Call = dataclasses.field(compare=False)
    key: Fingerprint
    shared: tuple[bool, ...]
    summed: tuple[bool, ...]


def compile_element(call: Call) -> Program | str:
    """The program, or why there is none. It is the same for every length, engine and platform."""
    key = Fingerprint(fingerprint(call.jaxpr), call.element.origin, call.max_steps, call.rank > 0)
    return _compile(_Request(call, key, tuple(call.rank > 0 and not d for d in call.operand_dims), tuple(call.summed)))


@functools.lru_cache(maxsize=32)
def _compile(request: _Request) -> Program | str:
    call = request.call
    jaxpr, shared, first = call.element.portable, request.shared, None
    with _nesting.lowering_element(), _compat.no_mesh():
        if call.rank > 0 and (parts := prologue.split(jaxpr, shared, counts_steps=call.max_steps is not None)):
            first, jaxpr = parts
            shared = (True,) * len(first.out_avals) + (False,) * shared.count(False)
        if _has_symbolic_shape(jaxpr):
            return f"{call.element.origin} works on an array whose shape is symbolic, as only the length may be"
        element = _stablehlo.serialize(jaxpr, shared, request.summed, call.max_steps)
    reply = _inspect(element.text)
    if "error" in reply:
        return _inspect(element.text_with_lines()).get("error", reply["error"])
    del reply["listing"]
    return Program(element.text, element.tables, first, **reply)


def _has_symbolic_shape(jaxpr: ClosedJaxpr) -> bool:
    variables = [*jaxpr.jaxpr.invars, *(var for eqn in jaxprs.walk(jaxpr) for var in eqn.outvars)]
    return any(math.isinf(jaxprs.size(var.aval)) for var in variables)


def _inspect(text: str, with_listing: bool = False) -> dict[str, Any]:
    inspect, encoded = library().lanes_map_inspect, text.encode()
    inspect.restype = ctypes.c_char_p
    return json.loads(inspect(encoded, ctypes.c_size_t(len(encoded)), ctypes.c_bool(with_listing)))


def run(
    call: Call, program: Program, operands: Sequence[jax.Array], *, raises: bool
) -> tuple[list[jax.Array], jax.Array | None]:
    """The results, and the status of each element if the program has one."""
    grid = call.grid(operands)
    results = call.result_shapes(grid)

    def spread(shape: Sequence[int], dims: Dims) -> tuple[int, ...]:
        """The handler wants every dimension of the grid, and at least one."""
        leading = [grid[d] if d in dims else 1 for d in range(call.rank)] or [1]
        return (*leading, *shape[len(dims) :])

    placed = list(zip(operands, call.operand_dims, strict=True))
    if program.prologue:
        shared = jaxpr_as_fun(program.prologue)(*(x for x, dims in placed if not dims))
        placed = [*((x, ()) for x in shared), *((x, dims) for x, dims in placed if dims)]
    placed += [(jnp.asarray(table, table.dtype), ()) for table in program.tables]
    inputs = [lax.reshape(x, spread(x.shape, dims)) for x, dims in placed]
    outputs = [
        jax.ShapeDtypeStruct(spread(r.shape, d), r.dtype) for r, d in zip(results, call.result_dims, strict=True)
    ]
    outputs += [jax.ShapeDtypeStruct(grid or (1,), jnp.uint8)] * program.has_status
    values = jax.ffi.ffi_call(TARGET, outputs)(
        *inputs, program=program.text, on_max_steps="raise" if raises else "report"
    )
    status = values[-1].reshape(grid) if program.has_status else None
    return [lax.reshape(value, result.shape) for value, result in zip(values, results, strict=False)], status
