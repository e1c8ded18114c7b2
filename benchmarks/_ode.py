"""An ensemble of van der Pol oscillators, solved by diffrax."""

from typing import Any

import diffrax
import jax.numpy as jnp
import numpy as np
from jax import Array

from _workloads import Workload


def _slope(_: Any, y: Array, stiffness: Array) -> Array:
    return jnp.array([y[1], stiffness * (1 - y[0] ** 2) * y[1] - y[0]])


def _ensemble(throw: bool) -> Workload:
    def solve(start: Array, stiffness: Array) -> Array:
        term, control = diffrax.ODETerm(_slope), diffrax.PIDController(rtol=1e-5, atol=1e-6)
        options = {"args": stiffness, "stepsize_controller": control, "throw": throw}
        return diffrax.diffeqsolve(term, diffrax.Tsit5(), 0.0, 3.0, None, start, **options).ys[0]

    rng = np.random.default_rng(0)
    return Workload(solve, lambda n: [rng.uniform(0.5, 2, (n, 2)), rng.uniform(0.1, 10, n)], 10_000)


ENSEMBLES = {"diffrax": _ensemble(throw=True), "diffrax, throw=False": _ensemble(throw=False)}
