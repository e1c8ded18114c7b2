"""What a jaxpr tells about the best way to run it, before anything is compiled."""

from __future__ import annotations

from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, JaxprEqn
from jax.interpreters import batching

from jax_lanes import _compat
from jax_lanes._map import jaxprs

# These become short loops or one LAPACK call per element in XLA, and straight code in the engine.
_SLOW_UNDER_VMAP = frozenset(
    {"scan", "threefry2x32", "random_bits", "random_split", "random_fold_in"}
    | {"lu", "cholesky", "triangular_solve", "eigh", "qr", "geqrf", "svd"}
)
# Any other primitive may become a loop when it is lowered, as `random_poisson` does. Only the compiler can tell.
_STRAIGHT = frozenset(
    """
    abs acos acosh acospi add add_any and argmax argmin asin asinh asinpi atan atan2 atan2pi atanh atanpi
    bitcast_convert_type broadcast_in_dim cbrt ceil checkpoint clamp closed_call clz complex concatenate conj
    conv_general_dilated convert_element_type copy cos cosh cospi cummax cummin cumprod cumsum custom_jvp_call
    custom_vjp_call device_put digamma div dot_general dynamic_slice dynamic_update_slice eq erf erf_inv erfc exp exp2
    exp2m1 expm1 fft floor fma fmuladd gather ge gt imag integer_pow iota is_finite jit le lgamma log log1p log2 log2p1
    logistic lt max min mul mulhi ne neg nextafter not one_minus_square or pad polynomial population_count pow pvary
    real reduce_and reduce_max reduce_min reduce_or reduce_precision reduce_prod reduce_sum rem remat2 reshape rev round
    rsqrt scatter scatter-add select_n shift_left shift_right_arithmetic shift_right_logical sign sin sinh sinpi slice
    sort split sqrt square squeeze stack stage stop_gradient sub tan tanh tanpi transpose unstack xor
    """.split()  # noqa: SIM905
)
_ALWAYS_END = frozenset(
    """
    bessel_i0e bessel_i1e cond cumlogsumexp custom_linear_solve dim_as_value empty eq_to householder_product le_to lt_to
    lu_pivots_to_permutation name optimization_barrier ormqr platform_index polygamma random_seed random_unwrap
    random_wrap reduce reduce_window reduce_window_max reduce_window_min reduce_window_sum reduce_xor
    regularized_incomplete_beta scatter-max scatter-min scatter-mul scatter-sub tile top_k tridiagonal_solve zeta
    """.split()  # noqa: SIM905
).union(_STRAIGHT, _SLOW_UNDER_VMAP)
# Past this many values in one array, XLA vectorises within the element, which is as good and needs less memory.
LARGEST_SMALL_ARRAY = 256


def needs_own_steps(jaxpr: ClosedJaxpr) -> bool:
    """Whether `jax.vmap` would change the meaning or fail."""
    effects = any(_compat.is_callback_effect(effect) or _compat.is_ref_effect(effect) for effect in jaxpr.effects)
    return effects or any(_branches(eqn) or _resists_vmap(eqn) or _sees_the_batch(eqn) for eqn in jaxprs.walk(jaxpr))


def vmap_gives_same_values(jaxpr: ClosedJaxpr) -> bool:
    """Whether running every branch, and stepping elements that have finished, wastes time but does no harm."""
    return not jaxpr.effects and not any(
        _resists_vmap(eqn) or (_branches(eqn) and jaxprs.holds(eqn, jaxprs.is_while)) for eqn in jaxprs.walk(jaxpr)
    )


def engine_may_pay(jaxpr: ClosedJaxpr) -> bool:
    """Whether it is worth compiling a function that shows no data-dependent control flow."""
    names = {eqn.primitive.name for eqn in jaxprs.walk(jaxpr)} - _STRAIGHT
    return bool(names - _SLOW_UNDER_VMAP) or (bool(names) and _is_small(jaxpr))


def engine_pays(jaxpr: ClosedJaxpr, *, has_loop: bool) -> bool:
    """Whether the engine is faster than `jax.vmap` on a function that has none once it is compiled, either."""
    slow = has_loop or any(eqn.primitive.name in _SLOW_UNDER_VMAP for eqn in jaxprs.walk(jaxpr))
    return slow and _is_small(jaxpr)


def always_ends(eqn: JaxprEqn) -> bool:
    """Whether the primitive itself is known to finish, and not to raise, whatever its operands hold."""
    return eqn.primitive.name in _ALWAYS_END


def _is_small(jaxpr: ClosedJaxpr) -> bool:
    return all(jaxprs.size(var.aval) <= LARGEST_SMALL_ARRAY for eqn in jaxprs.walk(jaxpr) for var in eqn.outvars)


def calls_python(jaxpr: ClosedJaxpr) -> bool:
    return any(map(_is_callback, jaxprs.walk(jaxpr)))


def reaches_outside(jaxpr: ClosedJaxpr) -> str | None:
    """Why the function cannot be taken out of its surroundings, if it cannot."""
    for eqn in jaxpr.eqns:
        if any(map(_compat.is_collective_effect, eqn.effects)):
            return f"a collective over a named axis is not supported, at {_compat.source_line(eqn)}"
    if any(map(_compat.is_ref_effect, jaxpr.effects)):
        eqn = next(eqn for eqn in jaxpr.eqns if any(map(_compat.is_ref_effect, eqn.effects)))
        return f"the side effect of {eqn.primitive} is not supported, at {_compat.source_line(eqn)}"
    return None


def _branches(eqn: JaxprEqn) -> bool:
    return jaxprs.is_while(eqn) or jaxprs.is_branch(eqn)


def _is_callback(eqn: JaxprEqn) -> bool:
    return eqn.primitive.name.endswith("_callback") or eqn.primitive.name == "debug_print"


def _resists_vmap(eqn: JaxprEqn) -> bool:
    if _is_callback(eqn) or eqn.primitive.name in ("ffi_call", "rng_bit_generator"):
        return True
    if any(_is_batch_dependent_key(var.aval) for var in eqn.invars):
        return True
    return bool(eqn.invars) and eqn.primitive not in batching.fancy_primitive_batchers and not _is_call(eqn)


def _sees_the_batch(eqn: JaxprEqn) -> bool:
    """Equinox has primitives that reduce over the whole batch under `vmap`."""
    return eqn.primitive.name.startswith("unvmap_")


def _is_batch_dependent_key(aval: Any) -> bool:
    """Under `vmap`, the "rbg" generators draw all bits from the first key."""
    dtype = getattr(aval, "dtype", None)
    return dtype is not None and jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key) and "rbg" in str(dtype)


def _is_call(eqn: JaxprEqn) -> bool:
    return next(jaxprs.inner_jaxprs(eqn), None) is not None
