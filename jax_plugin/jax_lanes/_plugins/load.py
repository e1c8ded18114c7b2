"""`lanes.load`: a Rust plugin's handlers as Python functions."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jax_lanes._manifest import GENERIC, Buffer, Handler, public_handlers, python_name
from jax_lanes._plugins import attributes, derivatives, interface, lowering  # noqa: F401 (two only register rules)
from jax_lanes._plugins.call import Arrays, apply
from jax_lanes._registry import Library, register_library


class Plugin:
    """The functions of a library, as attributes."""

    def __init__(self, library: Library) -> None:
        self._path = library.path
        vars(self).update({name: _function(library, h) for name, h in public_handlers(library.handlers).items()})

    def __dir__(self) -> list[str]:
        return [name for name in vars(self) if not name.startswith("_")]

    def __getattr__(self, name: str) -> Callable[..., Any]:
        raise AttributeError(f"the plugin has no function {name}; it has {', '.join(dir(self)) or 'none'}")

    def __repr__(self) -> str:
        return f"<plugin {self._path} with {', '.join(dir(self))}>"


_plugins: dict[Library, Plugin] = {}


def load(path: str | os.PathLike[str]) -> Plugin:
    """Loads a shared library built with the `xla-ffi` crate. Its code runs in this process, so it must be trusted.

    Each exported handler becomes an attribute of the result: a function that works under `jit`, `vmap` and sharding,
    and under `grad` and `jvp` if the handler declares a derivative.

    Raises:
        FileNotFoundError: There is no such file.
        ValueError: The file is no plugin, is too new, or has a target that another library has registered.
    """
    library = register_library(path)
    return _plugins.get(library) or _plugins.setdefault(library, Plugin(library))


def _function(library: Library, handler: Handler) -> Callable[..., Any]:
    signature = interface.signature(handler)

    def function(*arguments: Any, **keywords: Any) -> Any:
        try:
            given = signature.bind(*arguments, **keywords).arguments
        except TypeError as error:
            raise TypeError(f"{handler.name}: {error}") from None
        operands = {b.name: _arrays(handler, b, given.get(python_name(b.name))) for b in handler.operands}
        constants = {}
        for attribute in handler.attributes:
            value = given.get(python_name(attribute.name), attributes.default(attribute))
            if value is not None or attribute.arity != "optional":
                constants[attribute.name] = attributes.encode(handler.name, attribute, value)
        results = apply(library, handler, _resolve_weak_types(handler, operands), constants, rank=0)
        values = [results[b.name] if b.arity == "list" else next(iter(results[b.name]), None) for b in handler.results]
        return tuple(values) if len(values) > 1 else next(iter(values), None)

    function.__name__ = function.__qualname__ = python_name(handler.name)
    function.__doc__ = interface.docstring(handler)
    function.__signature__ = signature  # type: ignore[attr-defined]
    return function


def _arrays(handler: Handler, buffer: Buffer, value: Any) -> list[jax.Array]:
    if buffer.arity != "list":
        return [] if value is None and buffer.arity == "optional" else [_array(handler, buffer.name, value)]
    if not isinstance(value, Sequence):
        raise TypeError(f"{handler.name}: {buffer.name} must be a list of arrays, got {type(value).__name__}")
    return [_array(handler, f"{buffer.name}[{index}]", x) for index, x in enumerate(value)]


def _array(handler: Handler, name: str, value: Any) -> jax.Array:
    try:
        array = value if isinstance(value, jax.Array) else jnp.asarray(value)
    except (TypeError, ValueError, OverflowError) as error:
        raise TypeError(f"{handler.name}: {name} must be an array, got {value!r:.80}") from error
    if jnp.issubdtype(array.dtype, jax.dtypes.extended):
        raise TypeError(f"{handler.name}: {name} has dtype {array.dtype}; for a key, pass jax.random.key_data(key)")
    return array


def _resolve_weak_types(handler: Handler, operands: Arrays) -> Arrays:
    """Gives Python scalars the dtype that the handler expects, where JAX's own promotion would."""
    generic = [x for buffer in handler.operands if buffer.dtype == GENERIC for x in operands[buffer.name]]
    common = next((x.dtype for x in generic if not jax.typeof(x).weak_type), None)
    if generic and common is None:
        common = jnp.result_type(*generic)
        common = common if common.name in handler.dtypes else jnp.result_type(float)

    def resolve(x: jax.Array, dtype: Any) -> jax.Array:
        if dtype is None or x.dtype == dtype or not jax.typeof(x).weak_type:
            return x
        return x.astype(dtype) if jnp.result_type(x, dtype) == dtype else x

    return {
        buffer.name: [resolve(x, common if buffer.dtype == GENERIC else buffer.dtype) for x in operands[buffer.name]]
        for buffer in handler.operands
    }
