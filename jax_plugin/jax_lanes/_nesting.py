"""Tells a lowering rule that it is part of an element function, where only plain StableHLO will do."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator

_inside = contextvars.ContextVar("inside_element", default=False)


def inside_element() -> bool:
    """Whether the function being lowered is one that `map` applies to each element."""
    return _inside.get()


@contextlib.contextmanager
def lowering_element() -> Iterator[None]:
    token = _inside.set(True)
    try:
        yield
    finally:
        _inside.reset(token)
