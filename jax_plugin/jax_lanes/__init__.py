"""Per-element control flow and `numpy.choose` for JAX, on SIMD and threads."""

from jax_lanes import _library
from jax_lanes._choose import choose

__all__ = ["choose"]

# Raw `ffi_call`s and exported functions need the targets registered before any function here is called.
_library.library()
