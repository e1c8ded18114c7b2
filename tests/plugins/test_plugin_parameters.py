"""Every kind of parameter and result, through JAX."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

rng = np.random.default_rng(0)
F3, I23 = np.float32([1, 2, 3]), np.arange(6, dtype="int32").reshape(2, 3)


def same(got, want):
    assert_array_equal(got, want, strict=True)


def text(array):
    return bytes(np.asarray(array)).rstrip(b"\0").decode()


def test_attributes_have_their_defaults(gallery):
    assert text(gallery.echo(count=7)) == '7 -1e30 inf true it\'s "quoted" NearestEven [3] bfloat16 None None'


def test_attributes_of_every_type_arrive(gallery):
    given = {
        "count": np.int8(1),
        "rate": 2,
        "limit": jnp.float16(0.5),
        "flag": False,
        "label": "é",
        "rounding": "down",
        "sizes": [],
    }
    got = gallery.echo(**given, dtype=jnp.float8_e5m2, other="complex64", seed=2**64 - 1)
    assert text(got) == f"1 2e0 0.5 false é Down [] float8_e5m2 Some(C64) Some({2**64 - 1})"


def test_the_cache_tells_apart_attributes_that_compare_equal(gallery):
    assert [text(gallery.echo(count=0, rate=zero)).split()[1] for zero in (0.0, -0.0)] == ["0e0", "-0e0"]


@pytest.mark.parametrize("value", [True, -3, 2.5, 1 - 2j, np.uint8(200), np.float32(0.1), np.complex64(3j)])
@pytest.mark.bits(64)
def test_a_scalar_keeps_its_type(gallery, value):
    same(gallery.full(shape=(2, 3), value=value), np.full((2, 3), value))


@pytest.mark.bits(64)
def test_axes_count_from_either_end(gallery):
    x = np.arange(24.0).reshape(2, 3, 4)
    same(gallery.sum(x), x.sum(-1))
    same(gallery.sum(x, axis=-3), x.sum(0))
    same(gallery.flip(I23), I23[:, ::-1])
    same(gallery.flip(I23, axes=(-2, 1)), I23[::-1, ::-1])
    same(jax.vmap(lambda x: gallery.sum(x, axis=0), 2)(x), x.sum(0).T)


def test_state_is_built_from_attributes(gallery):
    same(gallery.look_up(np.uint8([2, 0]), table="5,6,7"), np.int32([7, 5]))
    with pytest.raises(Exception, match="UNKNOWN: look_up: invalid digit"):
        gallery.look_up(np.uint8(0), table="x").block_until_ready()


def test_lists_of_operands_and_results(gallery):
    same(gallery.concatenate([F3, F3[:1]], [F3[1:]]), np.float32([1, 2, 3, 1, -2, -3]))
    same(gallery.concatenate([], [F3]), -F3)
    arrays = [F3, np.complex64([1j, 2]), np.array([True, False]), jnp.arange(3, dtype="bfloat16"), F3[:0]]
    for got, array in zip(gallery.reverse_all(arrays), arrays, strict=True):
        same(got, array[::-1])
    assert gallery.reverse_all([]) == []


def test_optional_operands_and_results(gallery):
    matrix = np.float32(I23)
    same(gallery.affine(matrix, F3), matrix @ F3)
    same(gallery.affine(matrix, F3, bias=F3[:2]), matrix @ F3 + F3[:2])
    parts, bits = gallery.split(F3, count=3)
    assert ([part.tolist() for part in parts], bits) == ([[1], [2], [3]], None)
    same(gallery.split(F3, np.float16([1.5]).view("uint16"), count=1)[1], np.float16([1.5]))


def test_in_place_buffers_leave_the_argument_alone(gallery):
    x = jnp.array([3, 1, 2], "int32")
    same(gallery.sort(x, np.int32([0, 10])), np.int32([[1, 2, 3], [11, 12, 13]]))
    same(x, np.int32([3, 1, 2]))
    same(gallery.add_into(F3, 10 * F3, extra=0.5), np.float32([31.5, 22.5, 13.5]))
    same(jax.jit(lambda x: gallery.add_into(x + 1, x + 1))(F3), np.float32([6, 6, 6]))


def test_a_donated_in_place_buffer_is_reused(gallery):
    x = jnp.arange(1000, 0, -1, dtype="int32")
    address = x.unsafe_buffer_pointer()
    assert jax.jit(lambda x: gallery.sort(x, 0), donate_argnums=0)(x).unsafe_buffer_pointer() == address


@pytest.mark.bits(64)
def test_result_shapes_and_dtypes_follow_their_rules(gallery):
    same(gallery.cast(F3), F3)
    same(gallery.cast(F3, dtype=float), np.float64(F3))
    same(gallery.differences(np.float32([[1, 4, 9]])), np.float32([[3, 5]]))
    same(gallery.powers(np.array([2.0, 3]), count=3), np.array([[1.0, 2, 4], [1, 3, 9]]))
    same(gallery.cross(I23, I23[::-1]), np.cross(I23, I23[::-1]))
    same(gallery.count_true(I23 > 1), np.uint32([1, 3]))
    for got, want in zip(gallery.bounds(np.uint8(I23)), [np.uint8([0, 3]), np.uint8([2, 5]), [True] * 2], strict=True):
        same(got, np.array(want))
    assert [x.tolist() for x in gallery.bounds(np.zeros((2, 0), "int64"))] == [[0, 0], [0, 0], [False, False]]


@pytest.mark.parametrize("batches", [((5, 1), (4,)), ((), (3,)), ((2, 1, 3), (2, 4, 1)), ((0,), (1,)), ((40_000,), ())])
@pytest.mark.bits(64)
def test_batches_broadcast(gallery, batches):
    matrix, x = rng.random((*batches[0], 2, 3)), rng.random((*batches[1], 3))
    assert_allclose(gallery.affine(matrix, x), (matrix @ x[..., None])[..., 0], strict=True)


def test_python_scalars_take_the_dtype_of_arrays(gallery):
    assert gallery.exp(F3, 1).dtype == "float32"
    same(gallery.in_(2, 3.0, from_=4), np.float32(10))
    with jax.enable_x64(False), pytest.raises(ValueError, match="has dtype float32, expected float64"):
        gallery.powers(F3, count=1)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda p: p.affine(F3, F3), ValueError, r"affine: matrix has shape \[3\], expected \[..., m, n\]"),
        (lambda p: p.affine([F3], F3[:2]), ValueError, r"x has trailing dimension 2, expected 3 \(n, from matrix\)"),
        (lambda p: p.affine([F3], np.float64(F3)), ValueError, r"x has dtype float64, expected float32 \(from matrix"),
        (lambda p: p.affine(I23, F3), ValueError, "matrix has dtype int32, expected float32 or float64"),
        (lambda p: p.cross(I23, I23[[0, 0, 0]]), ValueError, r"b has batch shape \[3\], which does not broadcast"),
        (lambda p: p.cross(I23.T, I23.T), ValueError, "a has trailing dimension 2, expected 3"),
        (lambda p: p.list([I23, F3]), ValueError, r"list: xs\[1\] has dtype float32, expected int32"),
        (lambda p: p.list(I23), TypeError, "xs must be a list of arrays"),
        (lambda p: p.sum(None), TypeError, "sum: x must be an array"),
        (lambda p: p.sum(jax.random.key(0)), TypeError, "key_data"),
        (lambda p: p.sum(F3, axis=-2), ValueError, "sum: axis is -2, but x has rank 1"),
        (lambda p: p.sum(F3, axis=0.5), TypeError, "axis must be an integer"),
        (lambda p: jax.jit(p.sum)(F3, axis=0), TypeError, "axis is fixed at compile time"),
        (lambda p: p.echo(), TypeError, "echo: missing .* 'count'"),
        (lambda p: p.echo(count=256), ValueError, "count must be an integer from 0 to 255"),
        (lambda p: p.echo(count=2**70), TypeError, "count must be an integer"),
        (lambda p: p.echo(count=1, rounding="up"), ValueError, 'rounding must be one of "down", "nearest_even"'),
        (lambda p: p.echo(count=1, dtype=None), TypeError, "dtype must be a dtype"),
        (lambda p: p.echo(count=1, sizes=[1.5]), TypeError, "sizes must be a sequence of integers"),
        (lambda p: p.add_into(F3, F3, F3), ValueError, "extra has rank 1"),
        (lambda p: p.cast(F3, dtype="int8"), ValueError, "out has dtype int8, expected float32 or float64"),
        (lambda p: p.concatenate([], []), ValueError, "no argument says which dtype"),
        (lambda p: p.split(F3, count=2), ValueError, "split: 3 elements do not split into 2 parts"),
        (lambda p: p.full(shape=[2**40] * 2, value=0), ValueError, "overflows"),
        (lambda p: p.spread(1.0), ValueError, "no rule gives the shape of out"),
        (lambda p: p.missing, AttributeError, "no function missing; it has add_into, affine"),
    ],
)
@pytest.mark.bits(64)
def test_a_wrong_call_names_the_argument(gallery, call, error, message):
    with pytest.raises(error, match=message):
        call(gallery)


@pytest.mark.parametrize(
    ("target", "result", "operands", "attributes", "message"),
    [
        ("differences", F3[:2], [F3, F3], {}, r"expected 1 operands \(x\), got 2"),
        ("differences", F3, [F3], {}, r"out has shape \[3\], expected \[2\]"),
        ("differences", I23[0, :2], [F3], {}, "out has dtype int32, expected float32"),
        ("differences", F3[:2], [F3], {"n": 1}, "unknown attribute n"),
        ("powers", F3, [np.float64(1)], {}, "count is missing"),
        ("concatenate", F3, [F3], {"num_heads": 2}, "expected at least 2 operands"),
        ("flip", I23, [I23], {"axes": "0"}, "axes must be a list of integers"),
    ],
)
def test_raw_calls_are_held_to_the_same_rules(gallery, target, result, operands, attributes, message):
    call = jax.ffi.ffi_call(f"gallery.{target}", jax.ShapeDtypeStruct(result.shape, result.dtype))
    with pytest.raises(Exception, match=f"INVALID_ARGUMENT: {target}: .*{message}"):
        call(*operands, **attributes).block_until_ready()


def test_an_operand_aliased_to_a_result_keeps_its_values(gallery):
    call = jax.ffi.ffi_call("gallery.flip", jax.ShapeDtypeStruct((2, 3), "int32"), input_output_aliases={0: 0})
    same(call(I23), I23[:, ::-1])


@pytest.mark.parametrize(
    ("value", "message"),
    [(-1, "INVALID_ARGUMENT: checked_sqrt: -1 is negative"), (np.nan, "INTERNAL: checked_sqrt: panicked: NaN was not")],
)
@pytest.mark.bits(64)
def test_errors_and_panics_name_the_first_element(gallery, value, message):
    x = np.ones((3, 100_000))
    x[1, 70_000:] = value
    with pytest.raises(Exception, match=rf"{message}.* \(in batch element \[1, 70000\]\)"):
        gallery.checked_sqrt(x).block_until_ready()
    assert gallery.checked_sqrt(4.0) == 2


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs to choose its cores")
@pytest.mark.parametrize("cores", [1, 2])
def test_many_parallel_handlers_do_not_deadlock(gallery_path, cores):
    program = f"""
import os
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:{cores}])
import jax, numpy as np, jax_lanes as lanes
lanes.load({str(gallery_path)!r})
spread = jax.ffi.ffi_call("gallery.spread", jax.ShapeDtypeStruct((1 << 17,), "float32"))
many = jax.jit(lambda xs: [spread(x) for x in xs])
for _ in range(10):
    assert [np.asarray(y)[-1] for y in many(np.arange(64, dtype="float32"))] == list(range(64))
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120, env=os.environ | {"JAX_PLATFORMS": "cpu"})
