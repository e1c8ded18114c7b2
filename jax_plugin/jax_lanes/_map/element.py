"""The function of one element, and a call of it over a grid."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal

import jax
from jax import lax
from jax.extend.core import ClosedJaxpr, JaxprEqn, jaxpr_as_fun

from jax_lanes import _compat
from jax_lanes._map import jaxprs
from jax_lanes._map.fingerprint import Fingerprint, fingerprint

Engine = Literal["auto", "native", "xla"]
Dims = tuple[int, ...]


def trace(f: Callable[..., Any], avals: Sequence[Any]) -> tuple[ClosedJaxpr, Any]:
    """The jaxpr of `f` and the types of its results. An element is not sharded, so only `shard_map`'s mesh counts."""
    mesh = contextlib.nullcontext() if jax.sharding.get_abstract_mesh().manual_axes else _compat.no_mesh()
    with mesh, jax.disable_jit(False):  # Else a `scan` would be unrolled, however long it is.
        return jax.make_jaxpr(f, return_shape=True)(*avals)


def with_scalar_test(eqn: JaxprEqn) -> JaxprEqn:
    """An equal equation that is no vmapped loop: it goes on while any row does, and keeps those that have finished."""
    if not jaxprs.is_vmapped_while(eqn):
        return eqn
    test, body = jaxpr_as_fun(eqn.params["cond_jaxpr"]), jaxpr_as_fun(eqn.params["body_jaxpr"])

    def step(*operands: Any) -> list[Any]:
        test_consts, consts, carry = jaxprs.split_while_operands(eqn, operands)
        (again,) = test(*test_consts, *carry)
        masks = (lax.broadcast_in_dim(again, x.shape, range(again.ndim)) for x in carry)
        return list(map(lax.select, masks, body(*consts, *carry), carry))

    count = eqn.params["cond_nconsts"]
    params = {
        "cond_jaxpr": trace(lambda *xs: [test(*xs)[0].any()], eqn.params["cond_jaxpr"].in_avals)[0],
        "body_jaxpr": trace(step, [atom.aval for atom in eqn.invars])[0],
        "body_nconsts": count + eqn.params["body_nconsts"],
    }
    return eqn.replace(invars=[*eqn.invars[:count], *eqn.invars], params=eqn.params | params)


class Element:
    """A function from arrays to arrays that closes over no tracer and sees no PRNG key."""

    too_costly: str | None = None
    """Why only the engine can afford to run it, if that is so."""

    def __init__(self, jaxpr: ClosedJaxpr, origin: str, too_costly: str | None = None) -> None:
        self._jaxpr, self.too_costly = jaxpr, too_costly
        self.origin = origin
        """The user's function that this is or was derived from, and where that is defined."""

    @property
    def jaxpr(self) -> ClosedJaxpr:
        return self._jaxpr

    @property
    def in_avals(self) -> list[Any]:
        return list(self.jaxpr.in_avals)

    @property
    def out_avals(self) -> list[Any]:
        return list(self.jaxpr.out_avals)

    @property
    def effects(self) -> frozenset[Any]:
        return frozenset(filter(_compat.is_callback_effect, self.jaxpr.effects))

    @functools.cached_property
    def portable(self) -> ClosedJaxpr:
        """The jaxpr to lower."""
        return jaxprs.without_mesh(self.jaxpr)

    def __call__(self, *operands: Any) -> list[Any]:
        return jaxpr_as_fun(self.jaxpr)(*operands)

    def derive(self, f: Callable[..., Sequence[Any]], avals: Sequence[Any]) -> Element:
        return Element(trace(f, avals)[0], self.origin)

    def pruned(self, results: Sequence[bool], keep: Sequence[bool]) -> tuple[Element, list[bool]]:
        """The function of the flagged results alone, and which operands it takes."""
        jaxpr, used = jaxprs.pruned(self.jaxpr, results, keep)
        return Element(jaxpr, self.origin, self.too_costly), used


@dataclasses.dataclass(frozen=True)
class Call:
    """An element function applied over a grid.

    The leading dimensions of each operand and result run along the dimensions of the grid that are listed for it, in
    rising order. An operand is shared along the others, and a result is summed over them.
    """

    element: Element
    operand_dims: tuple[Dims, ...]
    result_dims: tuple[Dims, ...]
    engine: Engine
    max_steps: int | None

    @property
    def jaxpr(self) -> ClosedJaxpr:
        return self.element.jaxpr

    @functools.cached_property
    def rank(self) -> int:
        return len(set().union(*self.operand_dims))

    @property
    def summed(self) -> list[bool]:
        return [len(dims) < self.rank for dims in self.result_dims]

    @functools.cached_property
    def fingerprint(self) -> Fingerprint:
        element = self.element
        settings = self.operand_dims, self.result_dims, self.engine, self.max_steps
        return Fingerprint(fingerprint(element.jaxpr), element.origin, *settings)

    def grid(self, operands: Sequence[Any]) -> tuple[int, ...]:
        extents = {
            d: x.shape[k] for x, dims in zip(operands, self.operand_dims, strict=True) for k, d in enumerate(dims)
        }
        return tuple(extents[d] for d in range(self.rank))

    def result_shapes(self, grid: Sequence[int]) -> list[jax.ShapeDtypeStruct]:
        return [
            jax.ShapeDtypeStruct((*(grid[d] for d in dims), *aval.shape), aval.dtype, weak_type=aval.weak_type)
            for aval, dims in zip(self.element.out_avals, self.result_dims, strict=True)
        ]

    def of(self, element: Element, operand_dims: Sequence[Dims], result_dims: Sequence[Dims]) -> Call:
        """Another call with the same settings."""
        return Call(element, tuple(operand_dims), tuple(result_dims), self.engine, self.max_steps)

    def __repr__(self) -> str:
        settings = f"{self.operand_dims} -> {self.result_dims}, engine={self.engine}, max_steps={self.max_steps}"
        return f"{type(self.element).__name__}({self.element.origin}) {settings}"
