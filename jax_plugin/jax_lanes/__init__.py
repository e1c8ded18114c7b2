"""Per-element control flow and `numpy.choose` for JAX, on SIMD and threads."""

from jax_lanes import _cuda, _library
from jax_lanes._choose import choose
from jax_lanes._errors import FallbackWarning, UnsupportedError
from jax_lanes._map.api import explain, map, vectorize, vmap
from jax_lanes._plugins.load import load

__all__ = ["FallbackWarning", "UnsupportedError", "choose", "explain", "load", "map", "vectorize", "vmap"]

# Raw `ffi_call`s and exported functions need the targets registered before any function here is called.
_library.library()
_cuda.announce_nvrtc()
