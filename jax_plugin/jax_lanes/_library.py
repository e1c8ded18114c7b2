"""Finds and opens the native library that ships inside this package."""

import ctypes
import functools
from pathlib import Path

PATH = Path(__file__).with_name("libjax_lanes.so")


@functools.cache
def library() -> ctypes.CDLL:
    """The library, opened once and never closed, since XLA keeps pointers into it."""
    try:
        return ctypes.CDLL(str(PATH))
    except OSError as error:
        raise ImportError(
            f"jax_lanes cannot open its native library ({error}); build it with `pip install .` in the source tree"
        ) from error
