"""Finds and opens the native library that ships inside this package."""

import ctypes
import functools
from pathlib import Path

from jax_lanes._registry import register_library

PATH = Path(__file__).with_name("libjax_lanes.so")


@functools.cache
def library() -> ctypes.CDLL:
    """The library, with its handlers registered. It is never closed, since XLA keeps pointers into it."""
    if not PATH.exists():
        raise ImportError(f"jax_lanes has no native library at {PATH}; build it with `pip install -e .`")
    return register_library(PATH).cdll
