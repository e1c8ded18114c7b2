"""Fits a planet's orbit to its star's radial velocities, with `jax.grad` through a `while_loop`."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy.optimize import minimize

import jax_lanes as lanes


def velocity(time: jax.Array, orbit: jax.Array) -> jax.Array:
    amplitude, eccentricity, periastron, epoch = orbit
    mean_anomaly = 2 * jnp.pi * (time - epoch)

    def miss(anomaly: jax.Array) -> jax.Array:
        return anomaly - eccentricity * jnp.sin(anomaly) - mean_anomaly

    def newton(state: tuple[jax.Array, int]) -> tuple[jax.Array, int]:
        anomaly, steps = state
        return anomaly - miss(anomaly) / (1 - eccentricity * jnp.cos(anomaly)), steps + 1

    # Kepler's equation. Plain JAX refuses to differentiate this loop in reverse.
    anomaly, _ = lax.while_loop(
        lambda state: (jnp.abs(miss(state[0])) > 1e-12) & (state[1] < 50), newton, (mean_anomaly, 0)
    )
    true_anomaly = jnp.arctan2(jnp.sqrt(1 - eccentricity**2) * jnp.sin(anomaly), jnp.cos(anomaly) - eccentricity)
    return amplitude * (jnp.cos(true_anomaly + periastron) + eccentricity * jnp.cos(periastron))


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    velocities = lanes.vmap(velocity, in_axes=(0, None))
    rng, truth = np.random.default_rng(0), jnp.array([1.0, 0.45, 0.8, 0.1])
    times = rng.uniform(0, 3, 20_000)
    observed = velocities(times, truth) + rng.normal(0, 0.05, times.shape)

    def misfit(orbit: jax.Array) -> jax.Array:
        return jnp.mean((velocities(times, orbit) - observed) ** 2)

    bounds = [(0, None), (0, 0.9), (None, None), (None, None)]
    fitted = minimize(jax.jit(jax.value_and_grad(misfit)), [0.8, 0.3, 0.6, 0.05], jac=True, bounds=bounds).x
    print("amplitude, eccentricity, periastron, epoch:", np.round(fitted, 3))
    np.testing.assert_allclose(fitted, truth, atol=0.01)


if __name__ == "__main__":
    main()
