"""The derivative of a `map` is a `map` of the derivative.

Forward, it is the primal call plus a call of a `Tangent`. That one remembers the primal function, so its transpose can
be a call of that function's pullback, with a sum over the elements for each shared operand.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, JaxprEqn, jaxpr_as_fun
from jax.interpreters import ad

from jax_lanes import _compat
from jax_lanes._errors import UnsupportedError
from jax_lanes._map import jaxprs, prologue, pullback
from jax_lanes._map.element import Call, Element, trace
from jax_lanes._map.primitive import apply, map_p
from jax_lanes._map.pullback import Partial


class Tangent(Element):
    """From all the operands of a function and the tangents of some, to the tangents of some results.

    It is traced only if it is run: under `grad` it never is, and a function with a `custom_vjp` has no such thing.
    """

    def __init__(self, partial: Partial) -> None:
        self.partial, self.origin = partial, partial.element.origin

    @functools.cached_property
    def jaxpr(self) -> ClosedJaxpr:
        count = len(self.partial.element.in_avals)
        jaxpr, _ = trace(lambda *xs: self.partial.push(xs[:count], xs[count:]), self.in_avals)
        if any(map(_is_traced, jaxpr.consts)):
            raise UnsupportedError(
                f"map: a custom_jvp rule in {self.origin} closes over a traced value; pass that as an argument"
            )
        return jaxpr

    @property
    def in_avals(self) -> list[Any]:
        return [*self.partial.element.in_avals, *self.partial.in_avals]

    @property
    def out_avals(self) -> list[Any]:
        return self.partial.out_avals

    @property
    def effects(self) -> frozenset[Any]:
        return self.partial.element.effects

    def pruned(self, results: Sequence[bool], keep: Sequence[bool]) -> tuple[Element, list[bool]]:
        outputs = tuple(itertools.compress(self.partial.outputs, results))
        return Tangent(self.partial._replace(outputs=outputs)), [True] * len(keep)


def _silenced(element: Element) -> Element:
    """The function without prints and other side effects, to be run a second time."""

    def edit(eqn: JaxprEqn) -> JaxprEqn | None:
        if eqn.primitive is map_p:
            call = eqn.params["call"]
            return eqn.replace(params={"call": dataclasses.replace(call, element=_silenced(call.element))})
        if not eqn.primitive.name.startswith(("debug_", "io_callback")):
            return eqn
        if eqn.outvars:
            raise UnsupportedError(
                f"map: a derivative runs the function again, and the io_callback at {_compat.source_line(eqn)} might "
                "then answer differently; use jax.pure_callback, or call it before the map"
            )
        return None

    if not element.effects:
        return element
    return Element(jaxprs.rewrite(element.jaxpr, edit, drop_effect=_compat.is_callback_effect), element.origin)


def _pick(values: Sequence[Any], numbers: Sequence[int]) -> list[Any]:
    return [values[number] for number in numbers]


def _is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def _apply_derived(call: Call, operands: Sequence[Any]) -> list[Any]:
    """Tracers that a custom rule closes over have only now come to light. They become shared operands."""
    jaxpr, shared = jaxprs.opened(call.jaxpr, _is_traced)
    element = Element(jaxpr, call.element.origin, call.element.too_costly) if shared else call.element
    return apply(call.of(element, [*[()] * len(shared), *call.operand_dims], call.result_dims), [*shared, *operands])


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, call: Call) -> tuple[list[Any], list[Any]]:
    element = call.element
    inputs = tuple(k for k, t in enumerate(tangents) if type(t) is not ad.Zero and _is_inexact(element.in_avals[k]))
    if in_parts := _with_shared_work_first(call, primals, inputs):

        def f(*changed: Any) -> list[Any]:
            return in_parts([dict(zip(inputs, changed, strict=True)).get(k, x) for k, x in enumerate(primals)])

        return jax.jvp(f, _pick(primals, inputs), _pick(tangents, inputs))
    outputs = tuple(k for k, aval in enumerate(element.out_avals) if _is_inexact(aval))
    given, given_dims = _pick(tangents, inputs), _pick(call.operand_dims, inputs)
    dims = _pick(call.result_dims, outputs)
    partial = Partial(element, inputs, outputs)
    if not inputs or not outputs:
        results, outputs, pushed = apply(call, primals), (), []
    elif not any(call.summed) and pullback.has_cheap_jacobian(partial):
        # One pass through the loops then serves both the value and every derivative.
        both = element.derive(partial.with_jacobian, element.in_avals)
        values = _apply_derived(call.of(both, call.operand_dims, [*call.result_dims, *dims]), primals)
        results, jacobian = values[: -len(outputs)], values[-len(outputs) :]
        product = element.derive(partial.times_jacobian, [*both.out_avals[len(results) :], *partial.in_avals])
        pushed = apply(call.of(product, [*dims, *given_dims], dims), [*jacobian, *given])
    else:
        results = _apply_derived(dataclasses.replace(call, element=pullback.forward_pass(partial)), primals)
        tangent = Tangent(partial._replace(element=_silenced(element)))
        pushed = apply(call.of(tangent, [*call.operand_dims, *given_dims], dims), [*primals, *given])
    known = dict(zip(outputs, pushed, strict=True))
    return results, [known.get(k, ad.Zero(jax.typeof(y).to_tangent_aval())) for k, y in enumerate(results)]


def _with_shared_work_first(
    call: Call, operands: Sequence[Any], inputs: Sequence[int]
) -> Callable[[Sequence[Any]], list[Any]] | None:
    """The call in two parts, so that the backward pass of work on a whole table runs once and not for each element."""
    shared = [not dims for dims in call.operand_dims]
    if isinstance(call.element, Tangent) or all(shared) or not any(_pick(shared, inputs)) or 0 in call.grid(operands):
        return None
    # An element's types name no mesh, so its operations cannot run on arrays whose types do.
    if not all(jax.typeof(x).sharding.mesh.empty for x in operands) or not jax.sharding.get_abstract_mesh().empty:
        return None
    parts = prologue.split(call.jaxpr, shared, counts_steps=call.max_steps is not None, for_derivative=True)
    if parts is None:
        return None
    element = Element(parts.rest, call.element.origin, call.element.too_costly)
    dims = [*[()] * len(parts.prologue.out_avals), *filter(None, call.operand_dims)]

    def run(operands: Sequence[Any]) -> list[Any]:
        tables = jaxpr_as_fun(parts.prologue)(*itertools.compress(operands, shared))
        return apply(
            call.of(element, dims, call.result_dims), [*tables, *itertools.compress(operands, call.operand_dims)]
        )

    return run


def _is_inexact(aval: Any) -> bool:
    return jnp.issubdtype(aval.dtype, jnp.inexact)


def _transpose(cotangents: Sequence[Any], *operands: Any, call: Call) -> list[Any]:
    element = call.element
    linear = [k for k, x in enumerate(operands) if ad.is_undefined_primal(x) and _is_inexact(x.aval)]
    live = [k for k, cotangent in enumerate(cotangents) if type(cotangent) is not ad.Zero]
    if not linear or not live:
        return [None] * len(operands)
    if isinstance(element, Tangent) and linear[0] >= (count := len(element.partial.element.in_avals)):
        inputs = tuple(element.partial.inputs[k - count] for k in linear)
        partial = Partial(element.partial.element, inputs, tuple(_pick(element.partial.outputs, live)))
    else:
        # Any other function that is transposed is linear, so it equals its derivative at zero.
        count, partial = len(operands), Partial(element, tuple(linear), tuple(live))
    known = [k for k in range(count) if not ad.is_undefined_primal(operands[k])]
    values = [*_pick(operands, known), *_pick(cotangents, live)]
    dims = [*_pick(call.operand_dims, known), *_pick(call.result_dims, live)]
    for d, extent in enumerate(call.grid([getattr(x, "aval", x) for x in operands])):
        if not any(d in along for along in dims):  # Something must tell the grid's extent.
            values.append(jnp.zeros(extent, bool))
            dims.append((d,))
    result_dims = _pick(call.operand_dims, linear)
    summed = [len(along) < call.rank for along in result_dims]
    transposed = pullback.element(partial, known, summed, unused=len(values) - len(known) - len(live))
    results = dict(zip(linear, _apply_derived(call.of(transposed, dims, result_dims), values), strict=True))
    return [_compat.typed_like(results[k], x.aval) if k in results else None for k, x in enumerate(operands)]


ad.primitive_jvps[map_p] = _jvp
ad.primitive_transposes[map_p] = _transpose
