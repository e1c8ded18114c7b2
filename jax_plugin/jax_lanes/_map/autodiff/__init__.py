"""Derivatives of `map`.

`rules` and `partial_eval` register them. The derivative of a call is a call of a `linear` element, which holds a
`partial` derivative and takes it in `reverse`, through `loops` by a `tape`, or `forward` and then `checked`. It follows
the `decisions` of its value. A call may first be `recast`.
"""

from jax_lanes._map.autodiff import partial_eval, rules  # noqa: F401
