"""The constants of the library's cost model, which the estimates of XLA share."""

import ctypes
import functools
import json
from typing import NamedTuple

from jax_lanes._library import library


class Model(NamedTuple):
    """As in src/map/inspect.rs. Times are in nanoseconds."""

    cached_bytes: int
    fresh_bytes: int
    least_call: float
    least_byte: float
    least_gpu_call: float
    least_gpu_byte: float
    optimisations: list[str]
    shuffled_entries: list[int]
    """By the bytes of an entry, the longest table that `choose` looks up by shuffles on this CPU."""
    threads: int
    usual_trips: int


@functools.cache
def model() -> Model:
    inspect = library().lanes_map_inspect_model
    inspect.restype = ctypes.c_char_p
    return Model(**json.loads(inspect()))
