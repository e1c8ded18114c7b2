"""The examples in the manual and in the API reference run as they stand."""

import doctest
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

import jax_lanes as lanes

DOCS = Path(__file__).parents[1] / "docs"
# The tutorial builds a plugin first, so it has a test of its own.
EXAMPLES = {
    path.name: examples
    for path in sorted(DOCS.glob("*.md"))
    if path.name != "plugins.md"
    and (examples := re.findall(r"```python\n(.*?)```", path.read_text("utf-8"), re.DOTALL))
}


def names_taken_for_granted(page):
    if page != "choose.md":
        return {}
    index, stack = jnp.array([1, 0]), jnp.eye(2)
    arguments = {"a": index, "index": index, "stack": stack, "choices": list(stack), "result_type": stack[0]}
    return {"jax": jax, "lanes": lanes, **arguments}


@pytest.mark.parametrize("page", EXAMPLES)
def test_page(page):
    exec(compile("\n".join(EXAMPLES[page]), str(DOCS / page), "exec"), names_taken_for_granted(page))


@pytest.mark.parametrize("page", ["map.md", "jit.md", "derivatives.md", "scaling.md"])
def test_each_example_checks_its_result(page):
    assert all("assert" in example for example in EXAMPLES[page])


@pytest.mark.parametrize("name", ["choose", "explain", "install", "jit", "map", "per_element", "vectorize", "vmap"])
def test_docstring(name):
    (test,) = doctest.DocTestFinder().find(getattr(lanes, name), globs={"jax": jax, "jnp": jnp, "lanes": lanes})
    failed, attempted = doctest.DocTestRunner().run(test)
    assert attempted and not failed
