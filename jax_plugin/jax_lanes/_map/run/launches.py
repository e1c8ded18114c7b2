"""Asks the library how a call would be launched on a GPU: whether it waits, and whether a CUDA graph can hold it."""

from __future__ import annotations

import ctypes
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jax_lanes._library import library
from jax_lanes._map.jaxprs import work

# The nanoseconds past which a user may reach for Ctrl-C.
_LONG = 2e9
# In a graph the workspace is one of XLA's temporaries, so it may not take many bytes more than the operands do.
_SPARE_WORKSPACE = 64 << 10


class InGraph(NamedTuple):
    workspace: jax.ShapeDtypeStruct
    attributes: dict[str, Any]


class Launch(NamedTuple):
    is_watched: bool = False
    """Whether Ctrl-C can stop it. It then waits for the device, to fail if it was stopped."""
    in_graph: InGraph | None = None


def plan(
    program: str, operands: Sequence[Any], results: Sequence[Any], *, rank: int, raises: bool, has_peers: bool
) -> Launch:
    """The buffers start with `rank` dimensions of the grid. A device that was stopped alone would hang the others."""
    extents = [[x.shape[:rank] for x in side] for side in (operands, results)]
    if any(jax.export.is_symbolic_dim(extent) for side in extents for shape in side for extent in shape):
        return Launch(is_watched=not has_peers)
    inspect = library().lanes_map_inspect_launch
    inspect.restype = ctypes.c_char_p
    reply = json.loads(inspect(program.encode(), json.dumps(extents).encode()))
    if "error" in reply:  # The handler reports it.
        return Launch()
    if reply["most_nanoseconds"] > _LONG and not has_peers:
        return Launch(is_watched=True)
    size, most = reply["workspace_in_graphs"], _SPARE_WORKSPACE + sum(map(work.size_in_bytes, operands))
    if size is None or size > most or (raises and reply["counts_steps"]):
        return Launch()
    workspace = jax.ShapeDtypeStruct((max(size, 1),), jnp.uint8)
    return Launch(in_graph=InGraph(workspace, {name: reply[name] for name in ("is_along", "team")}))
