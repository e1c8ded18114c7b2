"""Code that was not written for the engine runs on it unchanged."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import optimistix
import pytest
from jax.experimental.ode import odeint

from map_support import assert_same, native, reference

pytestmark = pytest.mark.bits(64)

STEPS = diffrax.PIDController(rtol=1e-8, atol=1e-10)


def pendulum(_, y, stiffness):
    return jnp.array([y[1], -stiffness * jnp.sin(y[0])])


def solve(stiffness, solver, **options):
    term, start = diffrax.ODETerm(pendulum), jnp.array([1.0, 0.0])
    return diffrax.diffeqsolve(term, solver, 0, 3, 0.1, start, stiffness, stepsize_controller=STEPS, **options)


def implicit_solver_with_saved_times(stiffness):
    return solve(stiffness, diffrax.Kvaerno5(), saveat=diffrax.SaveAt(ts=jnp.linspace(0, 3, 30)), throw=False).ys


def gradient_by_checkpoints(stiffness):
    return jax.grad(lambda k: solve(k, diffrax.Tsit5(), throw=False).ys.sum())(stiffness)


def gradient_by_adjoint(stiffness):
    def swing(k):
        return odeint(lambda y, t: pendulum(t, y, k), jnp.array([1.0, 0.0]), jnp.linspace(0, 3, 20))[:, 0].sum()

    return jax.value_and_grad(swing)(stiffness)


def minimum(a):
    def valley(x, _):
        return jnp.sum(10 * (x[1:] - x[:-1] ** 2) ** 2 + (a - x[:-1]) ** 2)

    return optimistix.minimise(valley, optimistix.BFGS(1e-10, 1e-10), jnp.ones(3), throw=False).value


def samples(a):
    key = jax.random.key((100 * a).astype(int))
    return jax.random.permutation(key, 50), jax.random.binomial(key, 100, a / 5), jax.random.normal(key, (1500,))


@pytest.mark.parametrize(
    "f", [implicit_solver_with_saved_times, gradient_by_checkpoints, gradient_by_adjoint, minimum, samples]
)
def test_library_code_matches_xla(f):
    xs = np.linspace(0.5, 4, 19)
    assert_same(native(f, xs), reference(f, xs), rtol=1e-5)
