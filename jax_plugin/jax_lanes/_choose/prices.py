"""What `choose` takes by each strategy, in nanoseconds. The figures are from `benchmarks/choose.py`.

Both are bound by memory, so they differ in what they must read. Whether the indices come in runs is not known.
"""

from __future__ import annotations

from typing import NamedTuple

from jax_lanes._choose.request import Request, size
from jax_lanes._model import model


class _Prices(NamedTuple):
    call: float
    """Of the kernel, beyond one of XLA's own."""
    byte: float
    select: float
    """For each choice of each entry, and so many times more if a short last axis is broadcast."""
    broadcast: float
    gather: float
    """For each entry that is loaded by itself."""
    pick: float
    """For each index that the kernel blends or shuffles by."""
    wrap: float
    """For each index and each array that waits while the kernel takes remainders, in a pass of their own."""


_CPU = _Prices(call=2500, byte=0.015, select=0.012, broadcast=8, gather=0.15, pick=0.06, wrap=0.035)
_GPU = _Prices(call=5000, byte=0.0004, select=0.00005, broadcast=1, gather=0, pick=0, wrap=0)

# The kernel reads all of so many choices if the indices are random, and of more a line for each entry.
_BLENDED = 16
# What each operand costs XLA besides, which also stands for compiling a long chain of selects.
_OPERAND = 100
# What XLA gains by fusing with its neighbours.
_FUSION = 1.25


def of_kernel(request: Request, count: int) -> float:
    prices = _prices(request)
    # Halfway between random indices and long runs.
    moved = request.bytes_moved(0 if _is_table(request) else min(count, _BLENDED) ** 0.5)
    longest = dict(enumerate(model().shuffled_entries)).get(request.result.dtype.itemsize, 0)
    each = prices.gather if _is_table(request) and count > longest else prices.pick
    if request.mode == "wrap":
        each += prices.wrap * (2 if _is_table(request) else min(count, _BLENDED))
    return prices.call + prices.byte * moved + each * size(request.index.shape)


def of_xla(request: Request, count: int) -> float:
    prices = _prices(request)
    if request.axis is not None:
        moved = request.bytes_moved(0 if _is_table(request) else min(count, _BLENDED))
        each = prices.gather * (1 if _is_table(request) else prices.broadcast)
    else:
        shapes = [x.shape for x in (request.index, *request.choices)]
        is_dense = all(shape[-1:] == request.result.shape[-1:] or size(shape) == 1 for shape in shapes)
        moved, each = request.bytes_moved(count), prices.select * count * (1 if is_dense else prices.broadcast)
    return (prices.byte * moved + each * request.entries) / _FUSION + _OPERAND * len(request.choices)


def _is_table(request: Request) -> bool:
    return request.axis is not None and size(request.choices[0].shape) < request.entries


def _prices(request: Request) -> _Prices:
    return _CPU if request.platform == "cpu" else _GPU
