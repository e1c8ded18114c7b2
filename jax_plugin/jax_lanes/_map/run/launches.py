"""Asks the library how a call would be launched on a GPU: whether it waits, and whether a CUDA graph can hold it."""

from __future__ import annotations

import ctypes
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jax_lanes._library import library

# The nanoseconds past which a user may reach for Ctrl-C.
_LONG = 2e9
# A call that needs more takes far longer than a graph would save, and XLA would hold the memory for its whole function.
_MOST_WORKSPACE = 64 << 20


class Launch(NamedTuple):
    may_run_long: bool = True
    workspace: jax.ShapeDtypeStruct | None = None
    """What it takes in a graph, if it can be in one."""
    is_along: bool = False
    team: int = 1


def of(program: str, operands: Sequence[Any], results: Sequence[Any], rank: int) -> Launch:
    """The buffers start with `rank` dimensions of the grid."""
    extents = [[x.shape[:rank] for x in side] for side in (operands, results)]
    if any(jax.export.is_symbolic_dim(extent) for side in extents for shape in side for extent in shape):
        return Launch()
    inspect = library().lanes_map_inspect_launch
    inspect.restype = ctypes.c_char_p
    reply = json.loads(inspect(program.encode(), json.dumps(extents).encode()))
    if "error" in reply:  # The handler reports it.
        return Launch()
    size = reply["workspace_in_graphs"]
    workspace = (
        jax.ShapeDtypeStruct((max(size, 1),), jnp.uint8) if size is not None and size <= _MOST_WORKSPACE else None
    )
    return Launch(reply["most_nanoseconds"] > _LONG, workspace, reply["is_along"], reply["team"])
