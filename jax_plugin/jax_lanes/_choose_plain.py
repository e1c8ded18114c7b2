"""`choose` in plain JAX: for other platforms, inside `map`, and for dtypes that the handler does not take."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

Fail = Callable[[jax.Array, int], jax.Array]
"""Given a bad index array and the number of choices, fails when run. Its scalar result keeps it from being dropped."""


def select(index: jax.Array, choices: Sequence[jax.Array], wrap: bool, axis: int | None) -> jax.Array:
    """`choose` in mode "wrap" or "clip"."""
    if axis is not None:
        [stack] = choices
        picks = _picks(index, stack.shape[axis], wrap)
        return stack.at[stack_coordinates(picks, stack.shape, axis)].get(
            mode="promise_in_bounds", wrap_negative_indices=False
        )
    picks = _picks(index, len(choices), wrap).astype(np.int32)
    return lax.select_n(*jnp.broadcast_arrays(picks, *choices))


def stack_coordinates(picks: jax.Array, shape: tuple[int, ...], axis: int) -> tuple[jax.Array, ...]:
    """Where each element of the result lies in a stack of this shape."""
    others = jnp.indices(shape[:axis] + shape[axis + 1 :], sparse=True)
    return (*others[:axis], picks, *others[axis:])


def checked(index: jax.Array, count: int, fail: Fail) -> jax.Array:
    """`index`, which `fail` has to get past if any of it is out of range."""
    index = _widened(index, count)
    is_bad = _out_of_range(index, count).any()
    return lax.cond(is_bad, lambda index: index + fail(index, count), lambda index: index, index)


def fail_in_python(index: jax.Array, count: int) -> jax.Array:
    def fail(index: jax.Array) -> np.ndarray:
        raise_if_out_of_range(np.asarray(index), count)
        return np.zeros((), index.dtype)

    return jax.pure_callback(fail, jax.ShapeDtypeStruct((), index.dtype), index)


def first_out_of_range(index: jax.Array, count: int) -> tuple[jax.Array, jax.Array]:
    """The first bad index and its position, by reductions that gather nothing from a sharded array."""
    suspects, position = _out_of_range(index, count), []
    for coordinate in jnp.indices(index.shape, sparse=True):
        position.append(jnp.where(suspects, coordinate, jnp.iinfo(coordinate.dtype).max).min())
        suspects &= coordinate == position[-1]
    return jnp.where(suspects, index, 0).sum(dtype=index.dtype), jnp.array(position, int)


def raise_if_out_of_range(index: np.ndarray, count: int) -> None:
    """The handler's error, for an index that it never sees."""
    bad = np.asarray((index < 0) | (index >= count), bool)
    if bad.any():
        position = np.unravel_index(bad.argmax(), index.shape)
        raise ValueError(
            f"choose: index {index[position]} at position {[int(at) for at in position]} is out of range for "
            f'{count} choice{"" if count == 1 else "s"}; pass mode="clip" or mode="wrap" to allow it'
        )


def _out_of_range(index: jax.Array, count: int) -> jax.Array:
    return (index < 0) | (index >= count)


def _picks(index: jax.Array, count: int, wrap: bool) -> jax.Array:
    index = _widened(index, count)
    return index % count if wrap else jnp.clip(index, 0, count - 1)


def _widened(index: jax.Array, count: int) -> jax.Array:
    """`index` in a type that holds `count` too."""
    if isinstance(count, int) and count > np.iinfo(np.int32).max and index.dtype.itemsize < 8:
        return index.astype(np.int64)
    return index.astype(np.int32) if index.dtype.itemsize < 4 else index
