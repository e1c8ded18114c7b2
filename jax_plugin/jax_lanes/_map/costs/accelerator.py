"""The prices on an accelerator. They are fitted to `benchmarks/gpu.py arrays` on an H200, and in doubt they are low."""

from __future__ import annotations

import itertools
import math
from typing import Any

from jax import lax
from jax.extend.core import JaxprEqn, primitives

from jax_lanes import _compat
from jax_lanes._map import jaxprs
from jax_lanes._map.costs.amounts import CALLBACK, Work
from jax_lanes._map.costs.estimates import LITTLE_MORE, Costs
from jax_lanes._map.jaxprs import work
from jax_lanes._map.run import native
from jax_lanes._primitives import Kind

_LAUNCHES = Work(
    callbacks=CALLBACK,
    kernels=1300,
    entries=0.00025,
    own_products=0.001,
    shared_products=3e-5,
    slow_solves=0.001,
    convolutions=1e-4,
    looped_convolutions=1e-4,
    lapack_calls=10,
)
# How many kernels these count for: an operation that fuses, a factorisation, and a step of each kind of loop. The host
# waits for the test of a `while_loop`.
_FUSED_KERNELS, _SOLVER_KERNELS, _SCAN_KERNELS, _WHILE_KERNELS = 0.15, 40, 3, 14
# How many entries of a fused operation these count for: one that is read from memory, one that is added to it
# atomically, and a byte of a `while_loop`'s state, among whose old and new values each step chooses.
_READ, _ATOMIC, _CARRIED_BYTE = 3, 100, 5
# The factorisations that iterate: the kernels for each row, and how many times slower than a product they are.
_ITERATED = {lax.linalg.eigh_p: (8, 60), lax.linalg.svd_p: (10, 150)}
# With a longer side, singular values are found for one matrix after another, in so many nanoseconds each.
_LONGEST_BATCHED, _ONE_BY_ONE = 32, 500_000
# The sweeps that take more than one pass.
_PASSES = {lax.fft_p: 8, lax.sort_p: 16, primitives.random_bits_p: 3}
# What the engine takes at least: for a call, and for each byte that it passes.
_CALL, _BYTE = 25_000, 0.0003
# A slice is long enough for starting its kernels to take only this share, up to so many bytes.
_STARTING_SHARE, _LARGEST_SLICE = 0.05, 4 << 30
# A refilled batch fills whole tiles of a product. Unless it is refilled so often, it had better hold all elements.
_SLOTS_TOGETHER, _LEAST_REFILLS = 256, 8


class OnAccelerator(Costs):
    _BATCH, _SLOT, _CACHE, _WIDTH = _LAUNCHES, 0.1, math.inf, 1 << 22

    def _count(self, task: work.Task) -> Work:
        eqn, one, entries = task.eqn, Work.of(task), work.entries(task.eqn)
        if eqn.primitive is lax.dot_general_p:
            # On tensor cores an element's own product is as fast as a shared one, once its factors are read.
            factors = sum(jaxprs.size(x.aval) for x in itertools.compress(eqn.invars, task.mapped))
            return Work(kernels=2, entries=one.entries + _READ * factors, shared_products=work.products(eqn))
        if eqn.primitive in _ITERATED:
            return _iterated(eqn, one)
        if one.routines:
            return one._replace(kernels=_SOLVER_KERNELS if one.lapack_calls else 2)
        is_atomic = jaxprs.is_a(eqn, Kind.SCATTERS) and jaxprs.primitive_of(eqn) is not lax.scatter_p
        if is_atomic and not eqn.params["unique_indices"]:
            return one._replace(kernels=2, entries=_ATOMIC * entries)
        if jaxprs.is_a(eqn, Kind.ITERATES):
            return Work(kernels=work.USUAL_STEPS * _WHILE_KERNELS, entries=work.USUAL_STEPS * one.entries)
        if passes := _PASSES.get(jaxprs.primitive_of(eqn), work.sweeps(eqn)):
            return one._replace(kernels=passes, entries=_READ * passes * entries)
        return one._replace(kernels=_FUSED_KERNELS * one.operations, entries=entries)

    def _besides_tasks(self) -> Work:
        jaxpr = self._call.element.portable
        # In XLA each element holds its own term of every sum.
        terms = 2 * _READ * sum(map(jaxprs.size, itertools.compress(jaxpr.out_avals, self._call.summed)))
        return Work.total([_looping(jaxpr), Work(entries=terms)])

    def engine(self, program: native.Program, *, by_steps: bool = False) -> float:
        running = max(self._doubt * program.nanoseconds, _BYTE * self._bytes_passed * self.size)
        return _CALL + running * (1 if self._repeats else LITTLE_MORE)

    def vmap_is_enough(self, margin: float) -> bool:
        # Such products belong on the tensor cores, and so do those of their derivatives.
        return self.is_mostly_products()

    def in_turn(self) -> float:
        return self.size * self.own.time(_LAUNCHES)

    def most_at_once(self) -> float:
        most = super().most_at_once()
        if math.isinf(most) or math.isinf(self.bytes_held):
            return most
        starting = self.own.time(_LAUNCHES, elements=0)
        enough = starting / _STARTING_SHARE // max(1, self.own.time(_LAUNCHES) - starting)
        return max(most, min(enough, _LARGEST_SLICE // self.bytes_held))

    def slots(self) -> int:
        slots = -(-super().slots() // _SLOTS_TOGETHER) * _SLOTS_TOGETHER
        return int(max(1, self.size)) if self.size <= _LEAST_REFILLS * slots else slots

    def is_brief(self) -> bool:
        return self.size * self._lockstep.arithmetic <= self._WIDTH and self.vmap() < _CALL

    @property
    def _doubt(self) -> float:
        """All elements may well take alike many steps, so the engine counts on only part of `jax.vmap`'s waste."""
        if not self._repeats:
            return 1
        return math.sqrt(self.vmap() / max(1, self._in_batch(self.own, self.size)))


def _iterated(eqn: JaxprEqn, one: Work) -> Work:
    matrices: Any = eqn.invars[0].aval
    short, long = sorted(jaxprs.count([side]) for side in matrices.shape[-2:])
    kernels, slower = _ITERATED[eqn.primitive]
    products = slower * one.own_products
    if eqn.primitive is lax.linalg.svd_p and long > _LONGEST_BATCHED:
        products += jaxprs.count(matrices.shape[:-2]) * _ONE_BY_ONE / _LAUNCHES.own_products
    return one._replace(kernels=max(_SOLVER_KERNELS, kernels * short), own_products=products)


@_compat.weak_cache
def _looping(closed: Any) -> Work:
    """What its loops cost, apart from their bodies."""

    def of(eqn: JaxprEqn) -> Work:
        step = Work(kernels=_SCAN_KERNELS * jaxprs.is_loop(eqn))
        if jaxprs.is_while(eqn):
            state = sum(work.size_in_bytes(var.aval) for var in eqn.outvars)
            step = Work(kernels=_WHILE_KERNELS, entries=_CARRIED_BYTE * state)
        return Work.total([step, *map(_looping, jaxprs.bodies(eqn))]).repeated(work.steps(eqn))

    return Work.total(of(eqn) for eqn in _compat.bare(closed).eqns if jaxprs.bodies(eqn))
