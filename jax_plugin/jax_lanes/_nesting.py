"""Tells a lowering rule that it is part of an element function, where only plain StableHLO will do."""

from __future__ import annotations

import contextlib
import contextvars

from jax_lanes import _scopes

_inside = contextvars.ContextVar("inside_element", default=False)


def inside_element() -> bool:
    """Whether the function being lowered is one that `map` applies to each element."""
    return _inside.get()


def lowering_element() -> contextlib.AbstractContextManager[bool]:
    return _scopes.setting(_inside, True)
