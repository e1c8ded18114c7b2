"""Opens a library built with xla-ffi and registers its handlers with XLA."""

import ctypes
import json
import os
from dataclasses import dataclass
from pathlib import Path

import jax

_XLA_PLATFORMS = {"cpu": "cpu", "cuda": "CUDA"}


@dataclass(frozen=True, eq=False)
class Library:
    path: Path
    cdll: ctypes.CDLL


_libraries: dict[Path, Library] = {}


def register_library(path: str | os.PathLike[str]) -> Library:
    """Registers every handler of the library, once. Those of a platform that never starts are never touched."""
    path = Path(path).resolve()
    if path not in _libraries:
        cdll = ctypes.CDLL(str(path))
        cdll.xla_ffi_manifest.restype = ctypes.c_char_p
        cdll.xla_ffi_entry.argtypes, cdll.xla_ffi_entry.restype = [ctypes.c_size_t], ctypes.c_void_p
        for index, handler in enumerate(json.loads(cdll.xla_ffi_manifest())["handlers"]):
            entry = jax.ffi.pycapsule(cdll.xla_ffi_entry(index))
            stages = {"instantiate": entry, "execute": entry} if handler["stateful"] else entry
            jax.ffi.register_ffi_target(handler["target"], stages, platform=_XLA_PLATFORMS[handler["platform"]])
        _libraries[path] = Library(path, cdll)
    return _libraries[path]
