"""Fits a Kalman filter to a noisy track. This is plain JAX, and knows nothing of jax-lanes. Compare:

python examples/plain_tracker.py
python -m jax_lanes run --report examples/plain_tracker.py
"""

import time

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

MOTION = np.eye(4, dtype="f4") + np.eye(4, k=2, dtype="f4")
PUSH, BLUR = 0.05, 2.0


def surprise(log_scales: jax.Array, track: jax.Array) -> jax.Array:
    """The negative log-likelihood of each position, for a body that is pushed at random and seen through a blur."""
    push, blur = jnp.exp(2 * log_scales)

    def step(state: tuple[jax.Array, jax.Array], seen: jax.Array) -> tuple[tuple[jax.Array, jax.Array], jax.Array]:
        mean, cov = MOTION @ state[0], MOTION @ state[1] @ MOTION.T + jnp.diag(jnp.array([0, 0, push, push]))
        miss, spread = seen - mean[:2], cov[:2, :2] + blur * jnp.eye(2)
        gain = jnp.linalg.solve(spread, cov[:2]).T
        cost = miss @ jnp.linalg.solve(spread, miss) + jnp.linalg.slogdet(spread)[1]
        return (mean + gain @ miss, cov - gain @ spread @ gain.T), cost / 2

    return lax.scan(step, (jnp.zeros(4), jnp.eye(4)), track)[1].mean()


@jax.jit
def improve(log_scales: jax.Array, track: jax.Array) -> jax.Array:
    return log_scales - 0.4 * jax.grad(surprise)(log_scales, track)


def main() -> None:
    rng, start = np.random.default_rng(0), time.perf_counter()
    track = rng.normal(0, PUSH, (2000, 2)).cumsum(0).cumsum(0) + rng.normal(0, BLUR, (2000, 2))
    log_scales = jnp.zeros(2)
    for _ in range(200):
        log_scales = improve(log_scales, track)
    push, blur = np.exp(log_scales)
    print(f"push {push:.3f}, blur {blur:.2f}, in {time.perf_counter() - start:.1f} s")
    np.testing.assert_allclose([push, blur], [PUSH, BLUR], rtol=0.1)


if __name__ == "__main__":
    main()
