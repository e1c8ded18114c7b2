"""Derivatives of a plugin's function whose operands are a list and an option."""

import jax
import numpy as np
import pytest

pytestmark = pytest.mark.bits(64)

XS = [np.array([1.0, 2.0]), np.ones((2, 0)), np.array([[3.0], [4.0]]), np.array(5.0)]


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
