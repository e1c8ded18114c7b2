"""Derivatives of a plugin's function whose operands are a list and an option."""

import shutil
import subprocess

import jax
import numpy as np
import pytest

import jax_lanes as lanes

XS = [np.array([1.0, 2.0]), np.ones((2, 0)), np.array([[3.0], [4.0]]), np.array(5.0)]


@pytest.fixture(scope="module")
def weighted(linalg_path, tmp_path_factory, pytestconfig):
    """Built beside the example, whose dependencies are already compiled."""
    root, crate = pytestconfig.rootpath, tmp_path_factory.mktemp("weighted")
    (crate / "Cargo.toml").write_text(f"""
        package = {{ name = "weighted", edition = "2024" }}
        lib = {{ path = '{root / "tests/plugins/weighted.rs"}', crate-type = ["cdylib"] }}
        dependencies.xla-ffi.path = '{root / "crates/xla-ffi"}'
    """)
    shutil.copy(root / "examples/batched_linalg/Cargo.lock", crate)
    subprocess.run(["cargo", "build", f"--target-dir={linalg_path.parents[1]}"], cwd=crate, check=True)
    return lanes.load(linalg_path.with_stem("libweighted"))


def squares(xs, weight):
    return [x * x * (1 if weight is None else weight) for x in xs]


def derivatives(f, weight):
    def of_one(x):
        return f([XS[0], x, x], weight)[1].sum()

    whole = [jacobian(f, (0, 1))(XS, weight) for jacobian in (jax.jacfwd, jax.jacrev)]
    return whole, jax.vmap(jax.grad(of_one))(XS[2]), jax.grad(lambda x: jax.vmap(of_one)(x).sum())(XS[2])


@pytest.mark.parametrize("weight", [None, np.array(0.5)])
@pytest.mark.parametrize("name", ["with_jvp", "with_vjp"])
def test_either_derivative_gives_both_directions(weighted, name, weight):
    got, want = (jax.jit(derivatives, static_argnums=0)(f, weight) for f in (getattr(weighted, name), squares))
    jax.tree.map(lambda got, want: np.testing.assert_allclose(got, want, strict=True), got, want)


def test_the_option_may_be_a_python_float(weighted):
    assert jax.grad(lambda weight: weighted.with_vjp(XS, weight)[0].sum())(0.5) == 5
