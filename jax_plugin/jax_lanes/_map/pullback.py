"""Differentiates one element, in reverse mode even where it has a `while_loop`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import ad

from jax_lanes._errors import UnsupportedError
from jax_lanes._map import jaxprs, reversible
from jax_lanes._map.element import Element

# Up to this many tangents go through a loop faster than it can be replayed backwards.
_FEW_DIRECTIONS = 16
# A Jacobian of this size is worth storing with the value, even if only one tangent follows.
_STORED_DIRECTIONS, _STORED_VALUES = 4, 32
# The most that are pushed forward when there is no other way.
_MOST_DIRECTIONS = 256


class Partial(NamedTuple):
    """Some results of an element function, as a function of some of its operands."""

    element: Element
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]

    @property
    def in_avals(self) -> list[Any]:
        return [self.element.in_avals[k] for k in self.inputs]

    @property
    def out_avals(self) -> list[Any]:
        return [self.element.out_avals[k] for k in self.outputs]

    @property
    def directions(self) -> Any:
        """How many real numbers the inputs hold: infinity if that is symbolic."""
        return sum(len(_units(aval)) * jaxprs.size(aval) for aval in self.in_avals)

    def at(self, operands: Sequence[Any]) -> tuple[Callable[..., Any], list[Any]]:
        """The function, which also gives all results, and its arguments."""

        def f(*inputs: Any) -> tuple[list[Any], list[Any]]:
            changed = dict(zip(self.inputs, inputs, strict=True))
            results = self.element(*(changed.get(k, x) for k, x in enumerate(operands)))
            return [results[k] for k in self.outputs], results

        return f, [operands[k] for k in self.inputs]

    def push(self, operands: Sequence[Any], tangents: Sequence[Any]) -> list[Any]:
        return jax.jvp(*self.at(operands), list(tangents), has_aux=True)[1]

    def with_jacobian(self, *operands: Any) -> list[Any]:
        """All results, then for each output its derivatives along a new first axis of directions."""
        f, inputs = self.at(operands)
        basis, start = [], 0
        for x, aval in zip(inputs, self.in_avals, strict=True):
            rows = np.zeros((self.directions, aval.size), aval.dtype)
            for unit in _units(aval):
                rows[start : start + aval.size] = unit * np.eye(aval.size)
                start += aval.size
            basis.append(jnp.zeros_like(x)[None] + rows.reshape(self.directions, *aval.shape))

        _, jacobian, results = jax.vmap(lambda *tangents: jax.jvp(f, inputs, list(tangents), has_aux=True))(*basis)
        return [*(copies[0] for copies in results), *jacobian]

    def times_jacobian(self, *values: Any) -> list[Any]:
        """The tangents of the outputs, from what `with_jacobian` gave for them and the tangents of the inputs."""
        jacobian, tangents = values[: len(self.outputs)], values[len(self.outputs) :]
        parts = [part for t in tangents for part in ([t.real, t.imag] if jnp.iscomplexobj(t) else [t])]
        weights = [weight for part in parts for weight in (part.ravel() if part.ndim else [part])]
        return [
            sum((column * weight.astype(column.dtype) for column, weight in zip(rows, weights, strict=True)), start=0)
            for rows in jacobian
        ]

    def pull_forward(self, operands: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
        jacobian = self.with_jacobian(*operands)[-len(self.outputs) :]
        terms = [
            (rows * cotangent[None]).real.reshape(self.directions, -1).sum(1)
            for rows, cotangent in zip(jacobian, cotangents, strict=True)
        ]
        weights, start, pulled = _add(terms), 0, []
        for aval in self.in_avals:
            blocks = []
            for unit in _units(aval):
                block = weights[start : start + aval.size].reshape(aval.shape).astype(aval.dtype)
                blocks.append(block if unit == 1 else block * unit.conjugate())
                start += aval.size
            pulled.append(_add(blocks))
        return pulled

    def pull_backward(self, operands: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
        f, inputs = self.at(operands)
        return list(jax.vjp(f, *inputs, has_aux=True)[1](list(cotangents)))


def _units(aval: Any) -> list[complex]:
    return [1, 1j] if jnp.issubdtype(aval.dtype, jnp.complexfloating) else [1]


def _add(terms: Sequence[Any]) -> Any:
    with jax.numpy_dtype_promotion("standard"):
        return sum(terms[1:], start=terms[0])


def forward_pass(partial: Partial) -> Element:
    """The function as differentiation runs it: a custom rule gives the value too, for higher derivatives to follow."""
    primal = partial.element
    if not any(map(jaxprs.has_custom_rule, jaxprs.walk(primal.jaxpr))):
        return primal

    def f(*operands: Any) -> list[Any]:
        function, inputs = partial.at(operands)
        return jax.vjp(function, *inputs, has_aux=True)[2]

    try:
        traced = primal.derive(f, primal.in_avals)
    except (AssertionError, ValueError):
        # One operation gives both a value and its tangent, which only forward mode allows.
        return primal
    return traced.pruned([True] * len(primal.out_avals), [True] * len(primal.in_avals))[0]


def has_cheap_jacobian(partial: Partial) -> bool:
    values = partial.directions * sum(map(jaxprs.size, partial.out_avals))
    return partial.directions <= _STORED_DIRECTIONS and values <= _STORED_VALUES and _goes_forward(partial)


def _goes_forward(partial: Partial) -> bool:
    """Whether there is a loop that JAX cannot reverse, and nothing that it can only reverse."""
    jaxpr = partial.element.jaxpr
    if not 0 < partial.directions <= _FEW_DIRECTIONS or not reversible.has_bare_loop(jaxpr):
        return False
    return not any(map(jaxprs.is_custom_vjp, jaxprs.walk(jaxpr, lambda eqn: not jaxprs.has_custom_rule(eqn))))


def element(partial: Partial, known: Sequence[int], summed: Sequence[bool], unused: int) -> Element:
    """From the operands numbered in `known`, the outputs' cotangents and some unused flags, to the inputs' cotangents.

    The other operands are zero. What will be summed has at least single precision.
    """
    primal = partial.element
    avals = [*(primal.in_avals[k] for k in known), *partial.out_avals, *[jax.ShapeDtypeStruct((), bool)] * unused]

    def traced(pull: Callable[..., list[Any]]) -> Element:
        def f(*values: Any) -> list[Any]:
            given = dict(zip(known, values, strict=False))
            operands = [given[k] if k in given else ad.zeros_like_aval(a) for k, a in enumerate(primal.in_avals)]
            pulled = pull(operands, values[len(known) : len(known) + len(partial.outputs)])
            return [
                x.astype(jnp.float32) if wide and x.dtype.itemsize < 4 else x
                for x, wide in zip(pulled, summed, strict=True)
            ]

        return primal.derive(f, avals)

    if _goes_forward(partial):
        return traced(partial.pull_forward)
    complaints: list[str] = []
    try:
        replayed = Element(reversible.loops(primal.jaxpr, complaints), primal.origin)
        pulled = traced(partial._replace(element=replayed).pull_backward).jaxpr
        return Element(
            pulled if replayed.jaxpr is primal.jaxpr else reversible.bare(pulled), primal.origin, *complaints[:1]
        )
    except ValueError as error:
        # A `custom_jvp` rule that takes its tangents through a loop comes to light only now.
        if "Reverse-mode differentiation does not work" not in str(error):
            raise
    if partial.directions > _MOST_DIRECTIONS:
        raise UnsupportedError(
            f"map: a custom_jvp rule in {primal.origin} holds a while_loop, so reverse mode needs one pass for each of "
            f"{partial.directions} differentiated values, and the limit is {_MOST_DIRECTIONS}; "
            "differentiate with respect to fewer, or write the rule with jax.custom_vjp"
        )
    return traced(partial.pull_forward)
