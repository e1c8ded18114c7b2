"""Walks jaxprs, nested ones included, and tells their equations apart."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Primitive, primitives

from jax_lanes import _compat

Filter = Callable[[JaxprEqn], bool]

# Host arrays up to this size are compiled in, so that indices are static and coefficients fold.
_LARGEST_CONSTANT = 256

# Its loops are made of these.
_OF_EQUINOX = "maybe_set", "nonbatchable", "nondifferentiable_backward", "select_if_vmap", "unvmap_"

_PUBLIC = {p for module in (primitives, lax, lax.linalg) for p in vars(module).values() if isinstance(p, Primitive)}


def inner_jaxprs(eqn: JaxprEqn) -> Iterator[Jaxpr]:
    """The jaxprs among the parameters, and the element function of a nested `map`."""
    for parameter in eqn.params.values():
        for value in parameter if isinstance(parameter, tuple | list) else [parameter]:
            held = getattr(value, "jaxpr", value)
            if isinstance(held, Jaxpr | ClosedJaxpr):
                yield getattr(held, "jaxpr", held)


def walk(jaxpr: Any, enter: Filter = lambda _: True) -> Iterator[JaxprEqn]:
    """Every equation, once even if its jaxpr is called from many places."""
    pending, seen = [jaxpr], set[int]()
    while pending:
        for eqn in pending.pop().eqns:
            yield eqn
            if enter(eqn):
                fresh = [inner for inner in inner_jaxprs(eqn) if id(inner) not in seen]
                seen.update(map(id, fresh))
                pending += fresh


def nested(eqn: JaxprEqn) -> Iterator[JaxprEqn]:
    return (inner for jaxpr in inner_jaxprs(eqn) for inner in walk(jaxpr))


def variables(atoms: Iterable[Any]) -> list[Any]:
    return [atom for atom in atoms if not isinstance(atom, Literal)]


def holds(eqn: JaxprEqn, wanted: Filter) -> bool:
    """Whether an equation nested in this one is wanted."""
    return any(map(wanted, nested(eqn)))


def is_while(eqn: JaxprEqn) -> bool:
    return eqn.primitive is primitives.while_p


def is_scan(eqn: JaxprEqn) -> bool:
    return eqn.primitive is primitives.scan_p


def is_loop(eqn: JaxprEqn) -> bool:
    return is_while(eqn) or is_scan(eqn)


def is_vmapped_while(eqn: JaxprEqn) -> bool:
    """`jax.vmap` leaves a loop whose condition is an array, which `lax.while_loop` would refuse."""
    return is_while(eqn) and eqn.params["cond_jaxpr"].out_avals[0].ndim > 0


def is_branch(eqn: JaxprEqn) -> bool:
    """Whether it is a `cond` or `switch` that the data decides, not the platform."""
    return eqn.primitive is primitives.cond_p and not eqn.params.get("branches_platforms")


def is_flow(eqn: JaxprEqn) -> bool:
    """Whether it is control flow that data may decide, as a `scan` is not."""
    return is_while(eqn) or is_branch(eqn)


def callee(eqn: JaxprEqn) -> Any:
    """The jaxpr that the equation merely calls, if it does."""
    return (
        eqn.params["jaxpr"] if eqn.primitive.name in ("jit", "checkpoint", "remat2") else eqn.params.get("call_jaxpr")
    )


def bodies(eqn: JaxprEqn) -> Sequence[Any]:
    """The jaxprs of a branch, a loop or a call, which a rewrite can enter."""
    if is_while(eqn):
        return [] if is_vmapped_while(eqn) else [eqn.params["cond_jaxpr"], eqn.params["body_jaxpr"]]
    if is_branch(eqn):
        return eqn.params["branches"]
    if is_scan(eqn):
        return [eqn.params["jaxpr"]]
    return [called] if (called := callee(eqn)) else []


def is_map(eqn: JaxprEqn) -> bool:
    return eqn.primitive.name == "lanes_map"


def is_plugin(eqn: JaxprEqn) -> bool:
    return eqn.primitive.name.startswith("lanes_plugin")


def takes_batches(eqn: JaxprEqn) -> bool:
    """Whether it is a callback or a handler that says how to call it on many elements at once."""
    return eqn.params.get("vmap_method") not in (None, "sequential", "sequential_unrolled")


def is_callback(eqn: JaxprEqn) -> bool:
    return eqn.primitive.name.endswith("_callback") or eqn.primitive.name == "debug_print"


def finds_spectrum(eqn: JaxprEqn) -> bool:
    return eqn.primitive in (lax.linalg.eigh_p, lax.linalg.svd_p)


def needs_xla(eqn: JaxprEqn) -> bool:
    """Whether it calls Python or a handler, or reads an export's symbolic dimension."""
    return is_callback(eqn) or eqn.primitive.name in ("ffi_call", "dim_as_value")


def always_ends(eqn: JaxprEqn) -> bool:
    """Whether the primitive itself finishes, and does not raise, whatever its operands hold."""
    name = eqn.primitive.name
    is_jaxs_own = eqn.primitive in _PUBLIC or name.startswith(("random_", "geq", "dim_as_value", "platform_", "empty"))
    return (is_jaxs_own or name.startswith(_OF_EQUINOX)) and not name.startswith(
        ("while", "igamma", "random_gamma", "random_poisson")
    )


def count(extents: Iterable[Any]) -> float:
    """Their product. With a symbolic one, that may be any number."""
    extents = list(extents)
    return math.inf if any(map(jax.export.is_symbolic_dim, extents)) else math.prod(extents)


def is_table(value: Any) -> bool:
    """Whether it is an array too large to be compiled in."""
    return np.size(value) > _LARGEST_CONSTANT


@_compat.weak_cache
def holds_table(closed: Any) -> bool:
    """Whether one is among the constants of this jaxpr or of a nested one."""
    if any(map(is_table, getattr(closed, "consts", ()))):
        return True
    return any(holds_table(body) for eqn in closed.eqns for body in bodies(eqn))


def size(aval: Any) -> float:
    """How many values an array holds."""
    return count(getattr(aval, "shape", ()))


def is_small_host_array(value: Any) -> bool:
    return not isinstance(value, jax.Array) and np.size(value) <= _LARGEST_CONSTANT


def split_scan_operands(eqn: JaxprEqn, operands: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
    """The constants, the carry, and what is scanned."""
    return _split(operands, *_compat.scan_counts(eqn))


def split_while_operands(eqn: JaxprEqn, operands: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
    """The constants of the condition, those of the body, and the carry."""
    return _split(operands, eqn.params["cond_nconsts"], eqn.params["body_nconsts"])


def _split(values: Sequence[Any], first: int, second: int) -> tuple[list[Any], list[Any], list[Any]]:
    return list(values[:first]), list(values[first : first + second]), list(values[first + second :])


def has_custom_rule(eqn: JaxprEqn) -> bool:
    """Whether differentiation never looks inside the equation."""
    return eqn.primitive.name.startswith(("custom_jvp_call", "custom_vjp_call"))


def hides_its_derivative(eqn: JaxprEqn) -> bool:
    """Whether its derivative may hold control flow that it does not show."""
    return has_custom_rule(eqn) or eqn.primitive.name in ("linear_call", "custom_linear_solve") or _compat.is_high(eqn)


def is_custom_vjp(eqn: JaxprEqn) -> bool:
    return eqn.primitive.name.startswith("custom_vjp_call")
