"""Every elementwise operation, on the edge values of every dtype, against lax.map."""

import functools

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jax_lanes as lanes
from _against_xla import assert_agree, combinations, identical, within

pytestmark = pytest.mark.bits(64)

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
COMPLEX = ["complex64", "complex128"]
COMPARISONS = "eq ne lt le gt ge max min"


def edges(dtype):
    dtype = jnp.dtype(dtype)
    if dtype == jnp.dtype(bool):
        return np.array([False, True])
    if jnp.issubdtype(dtype, jnp.integer):
        limits = jnp.iinfo(dtype)
        numbers = [
            0,
            1,
            2,
            3,
            7,
            10,
            49,
            limits.bits - 1,
            limits.bits,
            limits.max // 3,
            limits.max // 2 + 1,
            limits.max,
        ]
        return np.array([n % 2**64 for number in numbers for n in (number, -number, ~number)], np.uint64).astype(dtype)
    if jnp.issubdtype(dtype, jnp.complexfloating):
        re, im = combinations(np.array([0, 1e-5, -0.3, 0.75, 1, -1, 2.5, -9, 30]), 2)
        return (re + 1j * im).astype(dtype)
    limits = jnp.finfo(dtype)
    numbers = [0, 0.1, 0.5, 0.5 - float(limits.eps) / 4, 1, 1.5, 2, 2.5, 3, 7.3, 49, 127.5, 255.5, 300, 2049, 65504]
    numbers += [2.0**31, 2.0**63, float(limits.tiny), float(limits.max), np.inf, np.nan]
    with np.errstate(all="ignore"):
        return np.array([sign * number for number in numbers for sign in (1.0, -1.0)]).astype(dtype)


def binary(names):
    return {name: getattr(lax, name) for name in names.split()}


def unary(names):
    return {name: lambda x, *_, op=op: op(x) for name, op in binary(names).items()}


def by_constants(op, constants):
    return {f"{op.__name__} {c}": lambda x, *_, c=c: op(x, np.array(c).astype(x.dtype)) for c in constants}


def test_booleans():
    functions = binary(f"{COMPARISONS} bitwise_and bitwise_or bitwise_xor") | unary("bitwise_not")
    assert_agree(functions, combinations(edges(bool), 2), identical)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers(dtype):
    functions = binary(f"{COMPARISONS} add sub mul div rem bitwise_and bitwise_or bitwise_xor")
    functions |= binary("shift_left shift_right_logical shift_right_arithmetic")
    functions |= unary("neg sign bitwise_not clz population_count")
    functions |= {"abs": lambda x, _: abs(x), "power": jnp.power, "divmod": jnp.divmod}
    functions |= {"clamp": lambda x, y: lax.clamp(y, x, jnp.array(9, dtype))}
    for op in (lax.div, lax.rem):
        functions |= by_constants(op, [0, 1, -1, 4, -4, 7, -7, 2**61 + 3])
    assert_agree(functions, combinations(edges(dtype), 2), identical)


@pytest.mark.parametrize("dtype", FLOATS)
def test_exact_float_operations(dtype):
    functions = binary(f"{COMPARISONS} add sub mul div rem nextafter") | unary(
        "neg abs sign floor ceil round is_finite"
    )
    functions |= unary("sqrt") | by_constants(lax.rem, [4, 0.1, 0, np.inf])
    functions |= {"rint": lambda x, _: jnp.rint(x), "sorted": lambda x, y: jnp.sort(jnp.stack([x, y]))}
    functions |= {"clamp": lambda x, y: lax.clamp(y, x, jnp.array(9, dtype))}
    for bits in [(5, 10), (8, 7), (3, 2), (2, 0), (11, 52)]:
        functions[f"precision {bits}"] = lambda x, _, bits=bits: lax.reduce_precision(x, *bits)
    assert_agree(functions, combinations(edges(dtype), 2), identical)


@pytest.mark.parametrize("dtype", FLOATS)
def test_rewrites_by_xla_that_change_results(dtype):
    functions = by_constants(lax.div, [3, 49, 0]) | by_constants(lax.add, [0]) | by_constants(lax.pow, [0, 1, 2, -1])
    functions["mask"] = lambda x, y: x * (y > 0)
    functions["no mask"] = lambda x, y: x * jnp.where(y > 0, jnp.ones_like(x), 0)
    assert_agree(functions, combinations(edges(dtype), 2), identical)


@pytest.mark.parametrize("dtype", FLOATS)
def test_elementary_functions(dtype):
    functions = unary("exp expm1 log log1p sin cos tan tanh cbrt rsqrt logistic asinh acosh atanh")
    functions |= unary("asin acos atan exp2") | {"log2": lambda x, _: jnp.log2(x)}
    functions |= binary("pow atan2") | by_constants(lax.pow, [0.5, -0.5, -1 / 3, 2.2, 5])
    assert_agree(functions, combinations(edges(dtype), 2), within(1 if "16" in dtype else 8))


@pytest.mark.parametrize("dtype", COMPLEX)
def test_complex_numbers(dtype):
    functions = binary("eq ne max min add sub mul div") | unary("neg abs sign real imag conj sqrt rsqrt")
    functions |= unary("exp expm1 log log1p sin cos tan tanh logistic asin acos atan asinh acosh atanh")
    assert_agree(functions, combinations(edges(dtype), 2), within(32))


@pytest.mark.parametrize("dtype", COMPLEX)
def test_complex_powers(dtype):
    x, y = combinations(edges(dtype), 2)
    moderate = (abs(y) < 3) & (abs(x * x + y * y) > 0.1) & ((x * y.conj()).real != 0)
    assert_agree(binary("pow atan2") | by_constants(lax.pow, [2, 0.5]), [x[moderate], y[moderate]], within(256, 0.1))


@pytest.mark.parametrize("dtype", COMPLEX)
@pytest.mark.parametrize("name", ["abs", "sqrt", "exp", "log", "tanh"])
def test_complex_functions_at_infinities_and_on_branch_cuts(dtype, name):
    largest, tiny = float(jnp.finfo(dtype).max) / 2, float(jnp.finfo(dtype).tiny) * 8
    re, im = combinations(np.array([0.0, -0.0, tiny, 2, -2, largest, -largest, np.inf, -np.inf]), 2)
    z = np.stack([re, im], axis=1).view(complex).ravel().astype(dtype)
    with np.errstate(all="ignore"):
        want = getattr(np, name)(z + 0j if name == "sqrt" else z)  # XLA's sqrt takes -0j for 0j.
        got = np.asarray(lanes.map(getattr(jnp, name), z, engine="native"))
        assert z[~(within(8)(got.real, want.real) & within(8)(got.imag, want.imag))].tolist() == []


@pytest.mark.parametrize("name", ["sinh", "cosh"])
def test_hyperbolic_functions_against_numpy(name):
    """Older XLA loses digits in these."""
    for x in edges("float64"), edges("complex128"):
        with np.errstate(all="ignore"):
            assert within(8)(np.asarray(lanes.map(getattr(jnp, name), x, engine="native")), getattr(np, name)(x)).all()


@pytest.mark.filterwarnings("ignore:Casting complex values to real")
@pytest.mark.parametrize("dtype", ["bool", *INTEGERS, *FLOATS, *COMPLEX])
def test_conversions(dtype):
    targets = ["bool", *INTEGERS, *FLOATS, *COMPLEX]
    functions = {to: functools.partial(lax.convert_element_type, new_dtype=to) for to in targets}
    if dtype in INTEGERS + FLOATS:
        functions["bytes"] = lambda x: lax.bitcast_convert_type(x, "int8")
        functions["word"] = lambda x: lax.bitcast_convert_type(jnp.full(8 // x.itemsize, x).squeeze(), "uint64")
    assert_agree(functions, [edges(dtype)], identical)


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz"])
def test_eight_bit_floats(dtype):
    functions = binary("add mul div lt max") | unary("neg abs floor")
    functions["from float32"] = lambda x, y: (x.astype("float32") * 1.1).astype(dtype)
    assert_agree(functions, combinations(np.arange(0, 256, 4, dtype=np.uint8).view(jnp.dtype(dtype)), 2), identical)
