"""What the strategies of `choose` are asked about, and the shapes that follow from its operands."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import mlir

from jax_lanes import _cuda, _nesting, _sharding

# What a symbolic extent is taken for.
_USUAL_EXTENT = 1 << 10


def shapes(operands: Sequence[Any], axis: int | None) -> list[tuple[int, ...]]:
    """The shapes that are broadcast together."""
    index, *choices = map(np.shape, operands)
    return [index, *choices] if axis is None else [index, choices[0][:axis] + choices[0][axis + 1 :]]


def result_shape(operands: Sequence[Any], axis: int | None) -> tuple[int, ...]:
    return jnp.broadcast_shapes(*set(shapes(operands, axis)))


def operand_dims(operands: Sequence[Any], axis: int | None) -> list[_sharding.Dims]:
    ranks = [len(shape) for shape in shapes(operands, axis)]
    rank = max(ranks)
    dims: list[_sharding.Dims] = [tuple(range(rank - own, rank)) for own in ranks]
    if axis is not None:
        dims[1] = (*dims[1][:axis], None, *dims[1][axis:])
    return dims


def count(choices: Sequence[Any], axis: int | None) -> int:
    return len(choices) if axis is None else choices[0].shape[axis]


def size(shape: Sequence[Any]) -> int:
    return math.prod(_USUAL_EXTENT if jax.export.is_symbolic_dim(extent) else extent for extent in shape)


@dataclasses.dataclass
class Request:
    """A call that is being lowered. The platform is None for any that has no kernel."""

    ctx: mlir.LoweringRuleContext
    mode: str
    axis: int | None
    platform: str | None

    def __post_init__(self) -> None:
        avals: Sequence[Any] = self.ctx.avals_in
        self.index, *self.choices = avals
        self.result: Any = self.ctx.avals_out[0]
        self.count, self.entries = count(self.choices, self.axis), size(self.result.shape)
        self.lacking = _cuda.obstacle() if self.platform == "cuda" else None
        """What this machine lacks for the kernel."""
        self.has_handlers = bool(self.platform) and not self.lacking and not _nesting.inside_element()

    def bytes_moved(self, choices_read: float) -> float:
        """Those of the index, of the result, and of so many choices for each entry."""
        own = sum(size(choice.shape) for choice in self.choices) / max(1, size([self.count]))
        entries = self.entries + choices_read * min(own, self.entries)
        return size(self.index.shape) * self.index.dtype.itemsize + entries * self.result.dtype.itemsize
