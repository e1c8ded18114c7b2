"""Keeps what the planner decides for each call site, while an `install` watches."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import threading
import time
from collections.abc import Iterator
from typing import Any

import jax.monitoring

from jax_lanes._errors import is_internal, is_users

_XLA_COMPILES = "/jax/core/compile/backend_compile_duration"


@dataclasses.dataclass
class Site:
    strategy: str = "as its caller"
    reason: str = "it is planned with the function around it, or was compiled before"
    nanoseconds: float = -1
    """The estimate for that strategy. Of a site's several calls, the longest is shown."""
    compile_seconds: float = 0
    obstacles: dict[str, None] = dataclasses.field(default_factory=dict)
    """What kept work out of the engine."""


Sites = dict[str, Site]
"""By the origin of their calls."""

_watchers: list[Sites] = []
_lowered = threading.local()


def watch(sites: Sites) -> None:
    if not _watchers:
        jax.monitoring.register_event_duration_secs_listener(_on_duration)
    _watchers.append(sites)


def stop_watching(sites: Sites) -> None:
    _watchers[:] = (other for other in _watchers if other is not sites)
    if not _watchers:
        with contextlib.suppress(AssertionError, ValueError):  # Anyone may have cleared the listeners.
            jax.monitoring.unregister_event_duration_listener(_on_duration)


def are_watched() -> bool:
    return bool(_watchers)


def calling_line() -> str:
    """The innermost line of the stack that is in no installed library, or else that of a library's own call."""
    frame, of_library = inspect.currentframe(), None
    while frame:
        path = frame.f_code.co_filename
        if is_users(path) and not path.startswith("<frozen"):
            return f"{path}:{frame.f_lineno}"
        if not of_library and not is_internal(path):
            of_library = f"{path}:{frame.f_lineno}"
        if frame.f_code.co_name == "<module>":  # What a library makes when it is imported is its own.
            break
        frame = frame.f_back
    return of_library or "an unknown line"


def note(origin: str, strategy: str, reason: str, nanoseconds: float) -> None:
    for site in _find(origin):
        if nanoseconds >= site.nanoseconds:
            site.strategy, site.reason, site.nanoseconds = strategy, reason, nanoseconds


def note_obstacle(origin: str, reason: str) -> None:
    for site in _find(origin):
        site.obstacles[reason] = None


@contextlib.contextmanager
def tracing(origin: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    _add_seconds(origin, time.perf_counter() - start)


@contextlib.contextmanager
def compiling(origin: str) -> Iterator[None]:
    """For lowering. What XLA compiles next is counted for the site that is left last, which is the outermost."""
    is_nested = origin in (active := vars(_lowered).setdefault("active", []))
    active.append(origin)
    try:
        with contextlib.nullcontext() if is_nested else tracing(origin):
            yield
    finally:
        _lowered.origin = active.pop()


def _on_duration(event: str, duration_secs: float, **_: Any) -> None:
    if event == _XLA_COMPILES and (origin := vars(_lowered).pop("origin", None)):
        _add_seconds(origin, duration_secs)


def _add_seconds(origin: str, seconds: float) -> None:
    for site in _find(origin):
        site.compile_seconds += seconds


def _find(origin: str) -> list[Site]:
    return [sites.setdefault(origin, Site()) for sites in _watchers]
