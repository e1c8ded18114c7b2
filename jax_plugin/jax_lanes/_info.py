"""`python -m jax_lanes info`: what to quote in a bug report."""

import importlib.metadata
import platform

import jax
import numpy as np

from jax_lanes import _cuda, _library


def describe() -> str:
    with jax.default_device(jax.local_devices(backend="cpu")[0]):
        results = jax.ShapeDtypeStruct((16,), np.uint8), jax.ShapeDtypeStruct((), np.int32)
        simd, threads = jax.ffi.ffi_call("lanes_cpu_info", results)()
    facts = {
        **{package: _version(package) for package in ("jax-lanes", "jax", "jaxlib", "numpy")},
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "library": _library.PATH,
        "SIMD level": np.asarray(simd).tobytes().rstrip(b"\0").decode(),
        "threads": int(threads),
        **_cuda.facts(),
        "devices": f"{jax.device_count()} ({jax.default_backend()})",
    }
    return "\n".join(f"{name:12}{fact}" for name, fact in facts.items())


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "not installed by pip"
