"""Runs `map` for long and at size, and fails if memory grows or time grows faster than the input. Linux only.

python benchmarks/soak.py    takes a few minutes and 5 GiB
"""

import functools
import gc
import resource
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jax_lanes as lanes
from _timing import compiled, race
from _workloads import WORKLOADS, collatz

native = functools.partial(lanes.map, engine="native")


def resident_mib() -> float:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def check_flat(what: str, count: int, action: Callable[[int], object], allowed_mib: float) -> None:
    """The first fifth is left for caches and allocators to fill."""
    for done in range(count // 5):
        action(done)
    before = resident_mib()
    for done in range(count // 5, count + count // 5):
        action(done)
    growth = resident_mib() - before
    print(f"{count:,} {what}: memory grew by {growth:.1f} MiB", flush=True)
    assert growth <= allowed_mib


def compile_anew(number: int) -> None:
    result = jax.jit(lambda xs: native(lambda x: collatz(x + number), xs))(np.arange(1, 100))
    result.block_until_ready()
    if number % 50 == 49:
        jax.clear_caches()


def check_beyond_32_bits() -> None:
    def halve_until_odd(x: jax.Array) -> jax.Array:
        return lax.while_loop(lambda value: value % 2 == 0, lambda value: value // 2, x)

    length = 2**31 + 1001
    xs = jax.jit(lambda: jnp.ones(length, jnp.uint8).at[-1].set(40))()
    odd = np.asarray(native(halve_until_odd, xs))
    assert odd[-1] == 5 and odd[:-1].min() == odd[:-1].max() == 1
    print(f"{length:,} elements: right", flush=True)


def check_linear() -> None:
    too_steep = []
    for name, workload in WORKLOADS.items():
        inputs = workload.inputs(workload.length)
        # The same elements ten times over, since larger inputs may be harder ones.
        sizes = {"once": inputs, "tenfold": [np.concatenate([x] * 10) for x in inputs]}
        runs = {size: compiled(functools.partial(native, workload.f), *xs) for size, xs in sizes.items()}
        # A long call is less likely than a short one to fall in a quiet spell of the machine, so it needs many rounds.
        times = race(runs, name, rounds=60)
        growth = times["tenfold"] / times["once"]
        print(f"{name}: ten times the elements take {growth:.1f} times as long", flush=True)
        too_steep += [name] * (growth > 12)
    assert not too_steep, f"time grew more than twelvefold: {too_steep}"


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    call = compiled(functools.partial(native, collatz), np.arange(1, 3000))
    check_flat("calls", 100_000, lambda _: call(), allowed_mib=2)
    check_flat("compilations", 1000, compile_anew, allowed_mib=16)
    check_beyond_32_bits()
    check_linear()
