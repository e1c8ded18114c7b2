"""Gives the library what a running call may ask of Python: whether Ctrl-C is to stop it, a bar, and callbacks."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import signal
import time

import jax

from jax_lanes._library import library
from jax_lanes._map.run import callbacks, progress

# While jaxlib waits for a result, it looks for signals within so many seconds.
_BETWEEN_LOOKS = 0.25

_Interrupts = ctypes.CFUNCTYPE(ctypes.c_bool)
_ShowProgress = ctypes.CFUNCTYPE(None, ctypes.c_uint64, ctypes.c_uint64, ctypes.c_uint64, ctypes.c_bool)
_CallBack = ctypes.CFUNCTYPE(
    ctypes.c_bool, ctypes.c_int64, ctypes.c_uint64, ctypes.POINTER(callbacks.Bytes), ctypes.c_size_t, ctypes.c_size_t
)


class _Host(ctypes.Structure):
    """As in src/host.rs."""

    _fields_ = (("interrupts", _Interrupts), ("show_progress", _ShowProgress), ("call_back", _CallBack))


def _interrupts() -> bool:
    """A call that failed before jaxlib had seen the signal would leave the `KeyboardInterrupt` to some later line."""
    interrupts = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    time.sleep(_BETWEEN_LOOKS * interrupts)
    return interrupts


_HOST = _Host(_Interrupts(_interrupts), _ShowProgress(progress.show), _CallBack(callbacks.serve))


def attend() -> None:
    library().lanes_map_set_host(ctypes.byref(_HOST))
    atexit.register(_leave)


def _leave() -> None:
    """A call that is still running may have lines to log."""
    try:
        with contextlib.suppress(jax.errors.JaxRuntimeError):  # JAX waits again after this, and reports it.
            jax.effects_barrier()
    finally:
        library().lanes_map_set_host(None)
