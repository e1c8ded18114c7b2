"""Per-element control flow and `numpy.choose` for JAX, on SIMD and threads."""

__all__: list[str] = []
