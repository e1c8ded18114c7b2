"""`map` and its kin.

`api` traces a function to an `Element` and binds the `primitive`, which `derivatives` differentiates. At the last
moment `plan` picks an engine, and `lowering` emits a `native` call or `plain` JAX. Outside
`jax.jit`, `eager` finds the executable again.
"""

from jax_lanes._map import derivatives, eager, lowering  # noqa: F401  (They register the primitive's rules.)
