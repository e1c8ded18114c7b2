"""XLA's prices on an accelerator. They are fitted to `benchmarks/gpu.py arrays` on an H200, and err low."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from jax import lax
from jax.extend.core import JaxprEqn, primitives

from jax_lanes import _compat
from jax_lanes._map import jaxprs
from jax_lanes._map.costs.estimates import CALLBACK, Costs
from jax_lanes._map.element import Call
from jax_lanes._map.form import Form
from jax_lanes._map.jaxprs import work
from jax_lanes._map.program import Program
from jax_lanes._model import model
from jax_lanes._primitives import Kind


class _Work(NamedTuple):
    """How much there is of each kind of work, or the price of each kind in nanoseconds."""

    callbacks: float = 0
    kernels: float = 0
    """Those that are started, once XLA has fused what it can. This and the callbacks serve a whole batch."""
    entries: float = 0
    """The values that the operations go over."""
    products: float = 0
    """This and the next two count multiply-adds."""
    convolutions: float = 0
    factorisations: float = 0
    lapack_calls: float = 0

    @staticmethod
    def total(parts: Iterable[_Work]) -> _Work:
        return _Work(*map(sum, zip(*parts, strict=True)))

    def repeated(self, times: float) -> _Work:
        """`times` may be infinite."""
        return _Work(*(amount and times * amount for amount in self))

    @property
    def arithmetic(self) -> float:
        return self.entries + self.products + self.convolutions + self.factorisations

    def time(self, elements: float = 1) -> float:
        callbacks, kernels, *each = (amount * price for amount, price in zip(self, _PRICES, strict=True))
        return callbacks + kernels + (elements and elements * sum(each))


_PRICES = _Work(
    callbacks=CALLBACK,
    kernels=1300,
    entries=0.00025,
    products=3e-5,
    convolutions=1e-4,
    factorisations=0.001,
    lapack_calls=10,
)
# How many kernels these count for: an operation that fuses, a factorisation, and a step of each kind of loop. The host
# waits for the test of a `while_loop`.
_FUSED_KERNELS, _SOLVER_KERNELS, _SCAN_KERNELS, _WHILE_KERNELS = 0.15, 40, 3, 14
# How many entries of a fused operation these count for: one that is read from memory, one that is added to it
# atomically, and a byte of a `while_loop`'s state, among whose old and new values each step chooses.
_READ, _ATOMIC, _CARRIED_BYTE = 3, 100, 5
# What an entry costs against the usual if all is one elementwise kernel.
_FUSED = 1 / 3
# The factorisations that iterate: the kernels for each row, and how many times slower than another they are.
_ITERATED = {lax.linalg.eigh_p: (8, 60), lax.linalg.svd_p: (10, 150)}
# With a longer side, singular values are found for one matrix after another, in so many nanoseconds each.
_LONGEST_BATCHED, _ONE_BY_ONE = 32, 500_000
# The sweeps that take more than one pass.
_PASSES = {lax.fft_p: 8, lax.sort_p: 16, primitives.random_bits_p: 3}
# What `jax.vmap` gains by fusing with its neighbours: if no element has a way of its own, and if nothing repeats.
_UNDIVERGED, _UNREPEATED = 1.3, 1.5
# The arithmetic that is done while one byte comes from memory.
_ENTRIES_PER_BYTE = 0.5
# With so many multiply-adds to each other operation, a function is a chain of matrix products.
_MOSTLY = 4
# The bytes that a thread holds without going to memory.
_IN_REGISTERS = 1024
# The time to put an element into a slot and take it out again.
_SLOT = 0.1
# A slice is long enough for starting its kernels to take only this share, up to so many bytes.
_STARTING_SHARE, _LARGEST_SLICE = 0.05, 4 << 30
# A refilled batch fills whole tiles of a product. Unless it is refilled so often, it had better hold all elements.
_SLOTS_TOGETHER, _LEAST_REFILLS = 256, 8


class OnAccelerator(Costs):
    _WIDTH = 1 << 22

    def __init__(self, call: Call, form: Form, size: float) -> None:
        super().__init__(call, form, size)
        jaxpr, counted = call.element.portable, [(task, _count(task)) for task in self._tasks]
        # In XLA each element holds its own term of every sum.
        terms = _Work(entries=2 * _READ * sum(map(jaxprs.size, itertools.compress(jaxpr.out_avals, call.summed))))
        self._own = _Work.total([_looping(jaxpr), terms, *(once.repeated(task.times) for task, once in counted)])
        in_lockstep = (once.repeated(task.times_in_lockstep) for task, once in counted)
        self._lockstep = _Work.total([_looping(jaxpr), terms, *in_lockstep])
        self._fuses = not self.repeats and not any(work.sweeps(t.eqn) or work.loops_in_xla(t.eqn) for t in self._tasks)

    def vmap(self, at_once: float) -> float:
        # A few elements cannot wait for one another for long.
        return min(self._in_batch(self._lockstep, self.size), self.size * self._in_batch(self._own, self.size))

    def in_turn(self) -> float:
        """An element alone leaves the device idle, so that never beats a batch."""
        return max(self.size * self._own.time(), self.vmap(math.inf))

    def refilled(self, *, has_rival: bool) -> float:
        """The last elements finish in a batch that is nearly idle, and each step chooses between states.

        It loses to `jax.vmap` unless the elements' work differs severalfold, which nothing tells.
        """
        slots, each = self.slots(), self._own._replace(entries=1.5 * self._own.entries)
        own = (self.size / slots * 1.15 + 2) * self._in_batch(each, slots) + self.size * _SLOT
        return own + (self.vmap(math.inf) if has_rival else 0)

    def is_below_floor(self) -> bool:
        """The engine's prices here are fitted only to functions with control flow, in sight or not."""
        if not self._form.diverges:
            return not self._form.may_gain or self.is_mostly_products()
        most = min(_UNREPEATED * self._own.arithmetic, _ENTRIES_PER_BYTE * self._bytes_passed)
        return not self.repeats and self._lockstep.arithmetic <= most

    def engine(self, program: Program) -> float:
        whole, start = self.vmap(math.inf), model().least_gpu_call
        # All elements may well take alike many steps, so the engine counts on only part of `jax.vmap`'s waste.
        waste = whole / max(1, self._in_batch(self._own, self.size))
        has_rival = self._form.vmap_keeps_values or self._form.is_fitted_to_vmap
        doubt = math.sqrt(waste if has_rival else 1) if self.repeats else _UNREPEATED
        time = (start + doubt * (program.mode.nanoseconds - start)) * (1 if program.diverges else _UNDIVERGED)
        # A thread that holds its element in registers does no more than XLA would, and skips what it can.
        is_small = program.mode.way == "across" and (program.bytes_held or self.bytes_held) <= _IN_REGISTERS
        is_brief = self.size * self._lockstep.arithmetic <= self._WIDTH and whole < start
        has_bound = program.diverges and is_small and not is_brief and not self.is_mostly_products()
        return min(time, self.least_in_xla(math.inf)) if has_bound else time

    def is_mostly_products(self) -> bool:
        return self._own.products > _MOSTLY * self._own.entries

    def most_at_once(self) -> float:
        most = super().most_at_once()
        if math.isinf(most) or math.isinf(self.bytes_held):
            return most
        starting = self._own.time(elements=0)
        enough = starting / _STARTING_SHARE // max(1, self._own.time() - starting)
        return max(most, min(enough, _LARGEST_SLICE // self.bytes_held))

    def slots(self) -> int:
        slots = -(-super().slots() // _SLOTS_TOGETHER) * _SLOTS_TOGETHER
        return int(max(1, self.size)) if self.size <= _LEAST_REFILLS * slots else slots

    def _in_batch(self, each: _Work, size: float) -> float:
        return each._replace(entries=(_FUSED if self._fuses else 1) * each.entries).time(size)


def _count(task: work.Task) -> _Work:
    """What it does each time that it runs."""
    eqn, entries, products = task.eqn, work.entries(task.eqn), work.products(task.eqn)
    if products:
        made = jaxprs.size(eqn.outvars[0].aval)
        if eqn.primitive is lax.dot_general_p:
            # On tensor cores an element's own product is as fast as a shared one, once its factors are read.
            factors = sum(jaxprs.size(x.aval) for x in itertools.compress(eqn.invars, task.mapped))
            return _Work(kernels=2, entries=made + _READ * factors, products=products)
        if eqn.primitive is lax.conv_general_dilated_p:
            return _Work(kernels=2, entries=made, convolutions=products)
        one = _Work(kernels=_SOLVER_KERNELS, entries=made, factorisations=products, lapack_calls=1)
        return _iterated(eqn, one) if eqn.primitive in _ITERATED else one
    is_atomic = jaxprs.is_a(eqn, Kind.SCATTERS) and jaxprs.primitive_of(eqn) is not lax.scatter_p
    if is_atomic and not eqn.params["unique_indices"]:
        return _Work(kernels=2, entries=_ATOMIC * entries)
    if jaxprs.is_a(eqn, Kind.ITERATES):
        # Each step has about as many operations as there are steps.
        return _Work(kernels=_WHILE_KERNELS, entries=model().usual_trips * entries).repeated(model().usual_trips)
    if passes := _PASSES.get(jaxprs.primitive_of(eqn), work.sweeps(eqn)):
        return _Work(kernels=passes, entries=_READ * passes * entries)
    return _Work(jaxprs.is_callback(eqn), kernels=_FUSED_KERNELS * (not work.is_view(eqn)), entries=entries)


def _iterated(eqn: JaxprEqn, one: _Work) -> _Work:
    matrices: Any = eqn.invars[0].aval
    short, long = sorted(jaxprs.count([side]) for side in matrices.shape[-2:])
    kernels, slower = _ITERATED[eqn.primitive]
    products = slower * one.factorisations
    if eqn.primitive is lax.linalg.svd_p and long > _LONGEST_BATCHED:
        products += jaxprs.count(matrices.shape[:-2]) * _ONE_BY_ONE / _PRICES.factorisations
    return one._replace(kernels=max(_SOLVER_KERNELS, kernels * short), factorisations=products)


@_compat.weak_cache
def _looping(closed: Any) -> _Work:
    """What its loops cost, apart from their bodies."""

    def of(eqn: JaxprEqn) -> _Work:
        step = _Work(kernels=_SCAN_KERNELS * jaxprs.is_loop(eqn))
        if jaxprs.is_while(eqn):
            state = sum(work.size_in_bytes(var.aval) for var in eqn.outvars)
            step = _Work(kernels=_WHILE_KERNELS, entries=_CARRIED_BYTE * state)
        return _Work.total([step, *map(_looping, jaxprs.bodies(eqn))]).repeated(work.steps(eqn))

    return _Work.total(of(eqn) for eqn in _compat.bare(closed).eqns if jaxprs.bodies(eqn))
