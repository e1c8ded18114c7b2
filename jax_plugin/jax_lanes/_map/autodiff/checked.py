"""Checks at run time that a derivative which was pushed forward is the one that reverse mode gives.

The two are equal but for their range. A tangent can overflow where the cotangent would have kept the product small.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from jax_lanes import _primitives
from jax_lanes._primitives import PLAIN, Kind


def are_finite(values: Sequence[Any]) -> Any:
    return functools.reduce(operator.and_, (jnp.isfinite(x).all() for x in values))


def or_else(values: Sequence[Any], exact: Callable[[], Sequence[Any]]) -> list[Any]:
    """Each entry that is finite, and the exact one for any other. Usually that is not computed at all."""

    def mended() -> list[Any]:
        try:
            others = exact()
        except (NotImplementedError, RuntimeError):
            return list(values)  # A rule that cannot be transposed leaves forward mode as the only derivative.
        return [lax.select(jnp.isfinite(x), x, y) for x, y in zip(values, others, strict=True)]

    fails = _anywhere_p.bind(~are_finite(values))
    if not isinstance(fails, jax.core.Tracer):
        return mended() if fails else list(values)
    return lax.cond(fails, mended, lambda: list(values))


# Under `jax.vmap`, a branch that each member decided for itself would always run both arms.
_anywhere_p = Primitive("lanes_anywhere")
_anywhere_p.def_impl(lambda flag: flag)
_anywhere_p.def_abstract_eval(lambda flag: flag)
mlir.register_lowering(_anywhere_p, lambda _, flag: [flag])
batching.primitive_batchers[_anywhere_p] = lambda flags, _: (_anywhere_p.bind(flags[0].any()), None)
_primitives.register(_anywhere_p, PLAIN | Kind.REDUCES_BATCH)
