"""Errors against mpmath, with subnormals flushed as in XLA. As a script, it prints the table of docs/numerics.md."""

import jax
import mpmath
import numpy as np
import pytest
from jax import lax

import jax_lanes as lanes

pytestmark = pytest.mark.bits(64)

# The function, its reference, the bound in units of the last place, and for each argument the ranges that matter most.
FUNCTIONS = {
    "exp": (lax.exp, mpmath.exp, 1.5, [(-750, 750), (-90, 90), (-1, 1)]),
    "expm1": (lax.expm1, mpmath.expm1, 2, [(-40, 90), (-1, 1)]),
    "tanh": (lax.tanh, mpmath.tanh, 3, [(-20, 20), (-1, 1)]),
    "log": (lax.log, mpmath.log, 2, [(0, 10), (0.6, 1.5)]),
    "log1p": (lax.log1p, mpmath.log1p, 2, [(-1, 10), (-0.4, 0.5)]),
    "sin": (lax.sin, mpmath.sin, 2, [(-1e5, 1e5), (-7, 7)]),
    "cos": (lax.cos, mpmath.cos, 2, [(-1e5, 1e5), (-7, 7)]),
    "tan": (lax.tan, mpmath.tan, 4, [(-1e5, 1e5), (-7, 7)]),
    "cbrt": (lax.cbrt, mpmath.cbrt, 1, [(0, 8)]),
    "atan2": (lax.atan2, mpmath.atan2, 2.5, [(-1, 1)], [(-1, 1)]),
    "pow": (lax.pow, mpmath.power, 1.5, [(0, 10), (0.6, 1.5)], [(-30, 30), (-1500, 1500)]),
    "x ** 0.75": (lambda x: x**0.75, lambda x: x**0.75, 2, [(0, 10)]),
    "sinh": (lax.sinh, mpmath.sinh, 4, [(-711, 711), (-90, 90), (-2, 2)]),
    "cosh": (lax.cosh, mpmath.cosh, 4, [(-711, 711), (-90, 90), (-2, 2)]),
    "asin": (lax.asin, mpmath.asin, 4, [(-1, 1)]),
    "acos": (lax.acos, mpmath.acos, 4, [(-1, 1)]),
    "asinh": (lax.asinh, mpmath.asinh, 4, [(-3, 3)]),
    "acosh": (lax.acosh, mpmath.acosh, 4, [(1, 3)]),
    "atanh": (lax.atanh, mpmath.atanh, 4, [(-1, 1)]),
    "erf": (lax.erf, mpmath.erf, 2, [(-6, 6), (-1.5, 1.5)]),
    "lgamma": (lax.lgamma, mpmath.loggamma, 8, [(0, 200), (0, 10), (0, 3)]),
}


def arguments(ranges, dtype, count, rng):
    """Numbers from each range, then positive ones of any magnitude."""
    limits = np.finfo(dtype)
    anywhere = np.exp2(rng.uniform(limits.minexp, limits.maxexp - 1, count))
    return np.concatenate([*(rng.uniform(*bounds, count) for bounds in ranges), anywhere]).astype(dtype)


def worst_error(name, dtype, count):
    """Over the results that are real, normal numbers."""
    function, reference, _, *ranges = FUNCTIONS[name]
    rng, limits, worst = np.random.default_rng(0), np.finfo(dtype), []
    xs = [arguments(own, dtype, count, rng) for own in ranges]
    results = np.asarray(lanes.map(function, *xs, engine="native"))
    with mpmath.workprec(100):
        for got, *element in zip(results.tolist(), *(x.tolist() for x in xs), strict=True):
            want = reference(*map(mpmath.mpf, element))
            if want.imag == 0 and 2 * float(limits.tiny) < abs(want) < float(limits.max):
                worst.append(float(abs(got - want) / float(np.spacing(dtype(abs(want))))))
    assert len(worst) >= count
    return np.max(worst)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_error_in_last_places(name, dtype):
    assert worst_error(name, dtype, 300) <= FUNCTIONS[name][2]


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    for name in FUNCTIONS:
        print(f"| `{name}` |", *(f"{worst_error(name, dtype, 3000):.1f} |" for dtype in (np.float32, np.float64)))
