"""The one decision: in which way a call runs on a platform."""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import jax

from jax_lanes._errors import UnsupportedError
from jax_lanes._map import fallback, jaxprs
from jax_lanes._map.costs import Costs, costs_of
from jax_lanes._map.element import Call, Engine
from jax_lanes._map.form import Form
from jax_lanes._map.run import native
from jax_lanes._primitives import Kind

Way = Literal["native", "vmap", "refilled", "cut", "in turn"]

# What a symbolic length is taken for.
_USUAL_SIZE = 1 << 16
# Where no element has a way of its own, the engine must be so much faster to make up for what `jax.vmap` fuses with.
_MARGIN = 1.3
# The bytes that a thread of a GPU holds without going to memory.
_IN_REGISTERS = 1024
# The entries of a matrix whose spectrum the engine finds faster than a GPU's library, whatever else it has to do.
_SPECTRUM_OF_A_THREAD = 64
# A bar moves at most this often, and no sooner than so many nanoseconds, where that takes slices.
_MOST_REPORTS, _BETWEEN_REPORTS = 100, 20e6


@dataclasses.dataclass(frozen=True)
class Plan:
    way: Way
    reason: str
    nanoseconds: float = 0
    at_once: int | None = None
    """The number of elements in a slice, if it runs in slices."""
    program: native.Program | None = None
    mends_in_batches: bool = False
    """Whether the elements that escape from the program run again together, or in turn."""
    slots: int = 0
    """The size of a refilled batch."""
    apart: jaxprs.Equations = frozenset()
    """The equations around which it is cut."""
    engine: Engine = "xla"
    """That of the pieces, or of a refilled batch's step."""
    is_fallback: bool = False
    is_as_written: bool = False
    """Whether `jax.vmap` gets the function with what a library has done to fit it to a batch."""


def decide(call: Call, grid: Sequence[Any], platform: str | None, *, exporting: bool, devices: int) -> Plan:
    """Raises `UnsupportedError` if the call insists on the engine in vain. An export will run on some other machine."""
    planner = _Planner(call, grid, platform, exporting, devices)
    return planner.noted(planner.best())


def is_plain_vmap(call: Call, grid: Sequence[Any]) -> bool:
    """Whether the way on the default platform is one `jax.vmap`, and that of the element's own jaxpr will do for it."""
    if call.engine == "native" or call.progress or call.keeps_zeros or not Form.is_straight(call):
        return False
    planner = _Planner(call, grid, native.default_platform(), exporting=False, devices=jax.device_count())
    chosen = planner.best()
    is_plain = chosen.way == "vmap" and chosen.at_once is None and not call.has_status
    return is_plain and bool(planner.noted(chosen))


def may_pin(call: Call, grid: Sequence[Any], platform: str) -> bool:
    """Whether the passes of its derivative may be kept in the engine, which on a GPU is far slower at some work."""
    if call.engine == "xla" or platform not in native.BACKENDS:
        return False
    if platform == "cpu":
        return True
    spectra = (eqn for eqn in jaxprs.walk(call.element.portable) if jaxprs.is_a(eqn, Kind.SPECTRUM))
    if any(jaxprs.size(eqn.invars[0].aval) > _SPECTRUM_OF_A_THREAD for eqn in spectra):
        return False
    return not costs_of(call, min(jaxprs.count(grid), _USUAL_SIZE), platform).is_mostly_products()


_notes = contextvars.ContextVar[list[tuple[Call, Costs, Plan]] | None]("plans", default=None)


@contextlib.contextmanager
def noting() -> Iterator[list[tuple[Call, Costs, Plan]]]:
    """Gives a list that takes each plan that is followed."""
    notes: list[tuple[Call, Costs, Plan]] = []
    token = _notes.set(notes)
    try:
        yield notes
    finally:
        _notes.reset(token)


class _Planner:
    def __init__(self, call: Call, grid: Sequence[Any], platform: str | None, exporting: bool, devices: int) -> None:
        self._call, self._platform, self._exporting, self._devices = call, platform, exporting, devices
        self._is_symbolic = math.isinf(jaxprs.count(grid))
        self._size = _USUAL_SIZE if self._is_symbolic else jaxprs.count(grid)
        self._form = Form(call)
        self._costs = costs_of(call.bounded, self._size, platform)
        self._backend, self._on_gpu = native.BACKENDS.get(platform or ""), platform == "cuda"

    def noted(self, plan: Plan) -> Plan:
        if (notes := _notes.get()) is not None:
            notes.append((self._call, self._costs, plan))
        return plan

    def best(self) -> Plan:
        return self.sliced(min(self.options(), key=lambda plan: plan.nanoseconds))

    def options(self) -> list[Plan]:
        """The ways that keep the meaning and obey the settings, unless one is plainly best."""
        call, form = self._call, self._form
        if call.engine == "xla":
            return self._in_xla('engine="xla" was asked for', "xla")
        if self._backend is None:
            return self._in_xla("this platform has no native back end", "xla")
        if call.engine == "native":
            if isinstance(self._program, str):
                raise fallback.refusal(self._program)
            return [self._native(self._program, 'engine="native" was asked for')]
        if form.batched_calls:
            return self._around(form.batched_calls, form.why_batched, is_fallback=form.has_batched_call_in_loop)
        if (
            self._platform in call.pinned_on
            and not isinstance(self._program, str)
            and (self._on_gpu or self._program.has_machine_code)
        ):
            return [self._native(self._program, "the passes of a derivative must round alike")]
        if self._is_nothing_to_gain():
            return [self._vmap("no element has control flow of its own, and jax.vmap fuses with its neighbours")]
        if self._has_free_branches():
            return [self._vmap("its branches cost less than moving its data, and jax.vmap fuses with its neighbours")]
        if form.plugin_calls_for_all and not call.element.too_costly:
            why = "every element calls a plugin, which is faster on a whole batch"
            return self._around(form.plugin_calls_for_all, why, is_fallback=False)
        if isinstance(self._program, str):
            foreign = (
                native.unsupported(call.bounded, self._on_gpu)
                if self._obstacle is None and form.may_gain
                else frozenset()
            )
            return self._around(foreign, self._program, is_fallback=form.diverges)
        return self._with_engine(self._program)

    @property
    def _needs_engine(self) -> bool:
        """It raises for `max_steps` without a callback, which could not be exported. On a CPU it sums far faster."""
        call = self._call
        return bool(call.element.too_costly) or call.has_status or (any(call.summed) and not self._on_gpu)

    @property
    def _is_lone_gpu(self) -> bool:
        return self._on_gpu and not self._exporting and self._devices == 1

    def _is_nothing_to_gain(self) -> bool:
        """Whether that shows without compiling."""
        form, costs = self._form, self._costs
        if not form.vmap_keeps_values or self._needs_engine or any(self._call.summed) or form.diverges:
            return False
        return not form.may_gain or self._call.rank == 0 or costs.vmap_is_enough(_MARGIN)

    def _has_free_branches(self) -> bool:
        form = self._form
        may_run_all = form.diverges and form.vmap_keeps_values and not self._needs_engine
        return may_run_all and not any(self._call.summed) and self._costs.is_bound_by_memory()

    @functools.cached_property
    def _obstacle(self) -> str | None:
        return None if self._exporting or self._backend is None else self._backend.obstacle()

    @functools.cached_property
    def _program(self) -> native.Program | str:
        """The program for the engine, or why there is none."""
        call, limit = self._call, self._backend and self._backend.quick_instructions
        program = self._obstacle or native.compile_element(call, native.Target(int(self._size), self._on_gpu))
        if isinstance(program, native.Program):
            program = dataclasses.replace(program, is_exported=self._exporting, has_peers=self._devices > 1)
        may_decline = (
            call.engine == "auto"
            and not call.element.too_costly
            and not (self._platform in call.pinned_on and jaxprs.has(call.element.portable, Kind.SPECTRUM))
        )
        if not isinstance(program, native.Program) or not may_decline or not limit:
            return program
        if program.instructions > limit(sum(1 for _ in jaxprs.walk(call.element.portable))):
            return f'its {program.instructions:,} instructions would take long to compile (engine="native" does so)'
        return program

    def _with_engine(self, program: native.Program) -> list[Plan]:
        form, costs = self._form, self._costs
        why = "its elements take their own branches and steps" if program.diverges else "XLA is estimated to be slower"
        engine = self._native(program, why)
        # Only the engine lets all shards agree on an error.
        may_leave = self._is_lone_gpu and (costs.is_mostly_products() or form.is_fitted_to_vmap)
        must_agree = program.can_escape and not may_leave
        if self._needs_engine or ((must_agree or program.calls_plugins) and program.has_machine_code):
            return [engine]
        # A thread that holds its element in registers does no more than XLA would, and skips what it can.
        is_small = program.way == "across" and (program.bytes_held or costs.bytes_held) <= _IN_REGISTERS
        if self._on_gpu and program.diverges and is_small and not (costs.is_mostly_products() or costs.is_brief()):
            return [engine]
        others = self._in_xla("the engine is estimated to be slower", "auto")
        if not self._on_gpu and form.can_be_cut and (loops := form.loops_with_shared_work):
            reason = "a loop holds much work that all elements share"
            others.append(Plan("cut", reason, costs.engine(program, by_steps=True), apart=loops, engine="auto"))
        return [engine, *others]

    def _around(self, foreign: jaxprs.Equations, reason: str, *, is_fallback: bool) -> list[Plan]:
        """The ways for a function with some operations that the engine is not to run."""
        form = self._form
        if foreign and form.may_gain and form.can_be_cut and not form.is_one_loop_or_branch:
            self._check_affordable(reason)
            return [Plan("cut", reason, self._costs.vmap(), apart=foreign, engine="auto")]
        options = self._in_xla(reason, "auto" if foreign else "xla")
        if form.batched_calls and len(options) > 1:
            options = [plan for plan in options if plan.way != "in turn"]
        return [dataclasses.replace(plan, is_fallback=is_fallback) for plan in options]

    def _in_xla(self, reason: str, engine: Engine) -> list[Plan]:
        self._check_affordable(reason)
        form, costs = self._form, self._costs
        if self._is_lone_gpu and form.is_fitted_to_vmap:
            return [dataclasses.replace(self._vmap(reason), is_as_written=True)]
        options = [Plan("in turn", reason, costs.in_turn())]
        if self._is_symbolic and any(self._call.summed) and costs.most_at_once() < self._size:
            return options
        if form.vmap_keeps_values:
            if not form.diverges:
                return [self._vmap(reason)]
            options = [self._vmap(reason)] if self._on_gpu else [*options, self._vmap(reason)]
        # On a GPU, refilling loses to `jax.vmap` unless the elements' work differs severalfold, which nothing tells.
        refilling = costs.refilled() + (costs.vmap() if self._on_gpu and form.vmap_keeps_values else 0)
        if form.is_one_loop_or_branch and not self._call.element.portable.effects and not self._is_symbolic:
            options.append(Plan("refilled", reason, refilling, slots=costs.slots(), engine=engine))
        elif form.divergent and form.can_be_cut and not form.is_one_loop_or_branch:
            options.append(Plan("cut", reason, refilling, apart=form.divergent, engine=engine))
        return options

    def _native(self, program: native.Program, reason: str) -> Plan:
        time = self._costs.engine(program) * (1 if program.diverges else _MARGIN)
        return Plan("native", reason, time, program=program, mends_in_batches=self._form.escapes_in_batches)

    def _vmap(self, reason: str) -> Plan:
        return Plan("vmap", reason, self._costs.vmap())

    def _check_affordable(self, reason: str) -> None:
        if complaint := self._call.element.too_costly:
            raise UnsupportedError(f"map: {complaint}. The native engine does not run it, because {reason}")

    def sliced(self, plan: Plan) -> Plan:
        """The engine and a lone element need no more memory for more elements, and the CPU engine reports by itself."""
        call, most = self._call, math.inf
        if plan.way not in ("native", "in turn"):
            most = call.batch_size or self._costs.most_at_once()
        if call.progress and not (plan.way == "native" and self._platform == "cpu"):
            reports = min(_MOST_REPORTS, max(1, plan.nanoseconds // _BETWEEN_REPORTS))
            most = min(most, max(math.ceil(self._size / reports), 1 if plan.way == "in turn" else 32))
            return dataclasses.replace(plan, at_once=int(most))
        is_sliced = most < self._size or (self._is_symbolic and call.batch_size and math.isfinite(most))
        return dataclasses.replace(plan, at_once=int(most)) if is_sliced else plan
