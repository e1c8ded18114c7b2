"""The value and gradient of Kepler's equation, beside the value alone and beside the ways that plain JAX offers."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jax_lanes as lanes
from _timing import compiled, race, report

jax.config.update("jax_enable_x64", True)

LENGTH = 1 << 18


def start(mean, eccentricity):
    return jnp.where(eccentricity < 0.8, mean, jnp.pi), jnp.ones_like(mean), 0


def newton(mean, eccentricity, state):
    anomaly, _, steps = state
    change = (anomaly - eccentricity * jnp.sin(anomaly) - mean) / (1 - eccentricity * jnp.cos(anomaly))
    return anomaly - change, change, steps + 1


def unfinished(state):
    return (jnp.abs(state[1]) > 1e-12) & (state[2] < 50)


def solve(*orbit):
    return lax.while_loop(unfinished, lambda state: newton(*orbit, state), start(*orbit))


def kepler(*orbit):
    return solve(*orbit)[0]


def total(*orbits):
    return lanes.map(kepler, *orbits).sum()


def forward_mode(*orbits):
    slopes, values = jax.vmap(jax.jacfwd(lambda *orbit: (kepler(*orbit),) * 2, (0, 1), has_aux=True))(*orbits)
    return values.sum(), slopes


def bounded_scan(length):
    def scanned(*orbit):
        def step(state, _):
            return lax.cond(unfinished(state), lambda: newton(*orbit, state), lambda: state), None

        return lax.scan(step, start(*orbit), length=length)[0][0]

    return jax.value_and_grad(lambda *orbits: jax.vmap(scanned)(*orbits).sum(), (0, 1))


def gradient_bytes(length):
    orbits = [jax.ShapeDtypeStruct((length,), "float64")] * 2
    return jax.jit(jax.grad(total, (0, 1))).lower(*orbits).compile().memory_analysis().temp_size_in_bytes


def main():
    rng = np.random.default_rng(0)
    orbits = rng.uniform(0, 2 * np.pi, LENGTH), rng.uniform(0, 0.999, LENGTH)
    most_steps = int(lanes.map(solve, *orbits)[2].max())  # The tightest bound that the scan could be given.
    ways = {
        "lanes": jax.value_and_grad(total, (0, 1)),
        "forward mode": forward_mode,
        f"scan of {most_steps}": bounded_scan(most_steps),
    }
    runs = {name: compiled(way, *orbits) for name, way in ways.items()}
    ours, *others = (jax.tree.leaves(run()) for run in runs.values())
    for theirs in others:
        for got, want in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-7, atol=1e-9)

    times = race({**runs, "value": compiled(total, *orbits)}, "kepler")
    value = times.pop("value")
    report("kepler, value and gradient", times)
    print(f"value and gradient cost {times['lanes'] / value:.2f}x the value alone ({value * 1e3:.3g} ms)")
    for length in (LENGTH, 10 * LENGTH):
        print(f"gradient of {length:,} elements: {gradient_bytes(length) / length:.1f} temporary bytes each")


if __name__ == "__main__":
    main()
