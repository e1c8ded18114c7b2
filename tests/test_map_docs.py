"""The examples on the pages about map run as they stand."""

import re
from pathlib import Path

import pytest


@pytest.mark.parametrize("page", ["map", "derivatives", "scaling"])
def test_examples(page):
    path = Path(__file__).parents[1] / "docs" / f"{page}.md"
    examples = re.findall(r"```python\n(.*?)```", path.read_text(), re.DOTALL)
    assert examples
    assert all("assert" in example for example in examples)
    exec(compile("\n".join(examples), str(path), "exec"), {})
