"""Monte Carlo transport of neutrons through a layered shield. Most are absorbed at once and a few wander for long."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

import jax_lanes as lanes


class Shield(NamedTuple):
    """Layers of unit thickness."""

    cross_sections: jax.Array
    absorption: jax.Array


class Neutron(NamedTuple):
    key: jax.Array
    depth: jax.Array
    cosine: jax.Array
    absorbed: jax.Array


def escapes(key: jax.Array, shield: Shield) -> jax.Array:
    """Whether one neutron gets through, by delta tracking: it flies as in the densest layer, and some hits are void."""
    densest, thickness = shield.cross_sections.max(), len(shield.cross_sections)

    def is_inside(neutron: Neutron) -> jax.Array:
        return ~neutron.absorbed & (neutron.depth >= 0) & (neutron.depth < thickness)

    def fly(neutron: Neutron) -> Neutron:
        key, subkey = jax.random.split(neutron.key)
        path, hit, fate, angle = jax.random.uniform(subkey, (4,))
        neutron = neutron._replace(key=key, depth=neutron.depth - neutron.cosine * jnp.log1p(-path) / densest)
        layer = neutron.depth.astype(int)

        def collide() -> Neutron:
            return neutron._replace(cosine=2 * angle - 1, absorbed=fate < shield.absorption[layer])

        return lax.cond(is_inside(neutron) & (hit * densest < shield.cross_sections[layer]), collide, lambda: neutron)

    return (
        lax.while_loop(is_inside, fly, Neutron(key, jnp.zeros(()), jnp.ones(()), jnp.array(False))).depth >= thickness
    )


@jax.jit
def transmission(shield: Shield) -> jax.Array:
    keys = jax.random.split(jax.random.key(0), 1_000_000)
    return lanes.vmap(escapes, in_axes=(0, None))(keys, shield).mean()


def main() -> None:
    cross_sections = jnp.array([0.3, 1.2, 0.5, 0.8])
    # Without scattering the answer is known, and checks the method.
    direct = transmission(Shield(cross_sections, jnp.ones(4)))
    assert abs(direct - jnp.exp(-cross_sections.sum())) < 1e-3
    scattered = transmission(Shield(cross_sections, jnp.array([0.05, 0.3, 0.02, 0.1])))
    print(f"{direct:.2%} of the neutrons pass untouched, and {scattered:.2%} pass in all")


if __name__ == "__main__":
    main()
