"""`map` and its kin.

`entry` traces a function, by `staging` under `jax.vmap`. `batch` joins it to the `jax.vmap` around it, and `tracing`
binds the `primitive`, which `autodiff` differentiates. At the last moment `plan` picks one of the
`strategies`, and `lowering` runs it. Outside `jax.jit`, `eager` finds the executable again.
"""

from jax_lanes._map import autodiff, batch, eager, lowering  # noqa: F401  (They register the primitive's rules.)
