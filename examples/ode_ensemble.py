"""Ten thousand predator-prey systems, solved by diffrax. Each takes only the steps that it needs."""

import time
from typing import Any

import diffrax
import jax
import jax.numpy as jnp
import numpy as np

import jax_lanes as lanes


def populations(rates: jax.Array) -> jax.Array:
    """Prey and predators after ten years. Nothing here knows that it will be mapped."""

    def growth(_: Any, y: jax.Array, rates: jax.Array) -> jax.Array:
        (prey, predators), (birth, predation, death, feeding) = y, rates
        return jnp.stack([prey * (birth - predation * predators), predators * (feeding * prey - death)])

    term, control = diffrax.ODETerm(growth), diffrax.PIDController(rtol=1e-7, atol=1e-9)
    start = jnp.array([10.0, 5.0])
    return diffrax.diffeqsolve(term, diffrax.Tsit5(), 0, 10, None, start, rates, stepsize_controller=control).ys[0]


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    rates = np.random.default_rng(0).uniform([0.5, 0.1, 0.3, 0.05], [2.0, 0.5, 1.5, 0.3], (10_000, 4))
    results = {}
    for name, vmap in {"jax.vmap": jax.vmap, "lanes.vmap": lanes.vmap}.items():
        solve = jax.jit(vmap(populations))
        solve(rates).block_until_ready()
        start = time.perf_counter()
        results[name] = solve(rates).block_until_ready()
        print(f"{name:11}{1e3 * (time.perf_counter() - start):7.1f} ms")
    np.testing.assert_allclose(results["lanes.vmap"], results["jax.vmap"], rtol=1e-5, atol=1e-7)


if __name__ == "__main__":
    main()
