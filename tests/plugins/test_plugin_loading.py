"""Loading, the manifest, and the generated bindings."""

import ast
import copy
import importlib.util
import inspect
import json
import os
import pickle
import random
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jax_lanes as lanes
from jax_lanes import _registry
from jax_lanes.__main__ import main
from jax_lanes._manifest import ManifestError, read_manifest
from jax_lanes._plugins.bindings import module_source

VERSION_1 = Path(__file__).with_name("manifest_v1.json")


def c_library(folder, source):
    (folder / "library.c").write_text(source)
    subprocess.run(["cc", "-shared", "-fPIC", "-o", "library.so", "library.c"], cwd=folder, check=True)
    return folder / "library.so"


def test_a_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"there is no library at .*absent\.so"):
        lanes.load(tmp_path / "absent.so")


def test_a_file_that_is_no_library():
    with pytest.raises(ValueError, match="is not a shared library"):
        lanes.load(VERSION_1)


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (None, "is not an xla-ffi plugin: it has no manifest"),
        ("0", "the manifest is not JSON"),
        (r'"{\"version\": 2}"', "has version 2, but this jax-lanes reads version 1; upgrade"),
        (r'"{\"version\": 1, \"handlers\": []}"', "lacks the function xla_ffi_entry"),
    ],
)
def test_a_library_that_is_no_usable_plugin(tmp_path, capsys, manifest, message):
    source = f"const char *xla_ffi_manifest(void) {{ return {manifest}; }}" if manifest else "int unrelated;"
    library = c_library(tmp_path, source)
    with pytest.raises(ValueError, match=message):
        lanes.load(library)
    with pytest.raises(SystemExit):
        main(["bindings", str(library)])
    assert message in capsys.readouterr().err


@pytest.mark.bits(64)
def test_two_plugins_may_have_a_function_of_one_name(gallery, linalg):
    assert gallery.cholesky(9.0).tolist() == 3
    assert linalg.cholesky([[9.0]]).tolist() == [[3]]


def test_a_copy_is_the_same_plugin_and_another_build_is_refused(linalg, linalg_path, tmp_path):
    assert lanes.load(linalg_path) is linalg
    assert lanes.load(shutil.copy(linalg_path, tmp_path / "copy.so")) is linalg
    (tmp_path / "other.so").write_bytes(linalg_path.read_bytes() + b"\0")
    with pytest.raises(ValueError, match=r"has already registered the operation batched_linalg\.tridiagonal_solve"):
        lanes.load(tmp_path / "other.so")


def test_a_rebuilt_library_is_noticed(tmp_path):
    manifest = r'const char *xla_ffi_manifest(void) { return "{\"version\": 1, \"handlers\": []}"; }'
    library = c_library(tmp_path, manifest + "void xla_ffi_entry(void) {} void xla_ffi_infer(void) {}")
    lanes.load(library)
    os.utime(library, (0, 0))
    with pytest.warns(UserWarning, match="has changed since it was loaded"):
        lanes.load(library)


def test_functions_have_signatures_and_docstrings(gallery, linalg):
    assert dir(linalg) == ["cholesky", "tridiagonal_solve"]
    assert linalg.cholesky.__doc__.startswith("The lower triangular `factor`")
    assert linalg.cholesky.__doc__.endswith("Signature: (n,n)->(n,n)\nDtypes: float32, float64")
    parameters = inspect.signature(gallery.in_).parameters.values()
    assert [str(p).replace("'", "") for p in parameters] == [
        "lambda_: ArrayLike",
        "l: ArrayLike",
        "from_: int = 1",
        "cast: int = 0",
    ]


@pytest.fixture
def bindings(gallery_path, tmp_path, capsysbinary):
    assert main(["bindings", str(gallery_path)]) == 0
    (tmp_path / "ops.py").write_bytes(capsysbinary.readouterr().out)
    return tmp_path / "ops.py"


def test_bindings_are_what_load_gives(gallery, bindings):
    def parameters(function):
        return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]

    module = runpy.run_path(str(bindings))
    for name in dir(gallery):
        assert parameters(module[name]) == parameters(getattr(gallery, name))
        assert inspect.getdoc(module[name]).strip() == getattr(gallery, name).__doc__
    assert '"""; raise SystemExit("injected") #"' in module["in_"].__doc__
    assert module["in_"](2, 3, cast=4) == 11
    assert module["list"]([np.int32([5])])[0].tolist() == [5]


@pytest.mark.parametrize("form", ["printed", "printed elsewhere", "--output"])
def test_bindings_move_with_their_library(linalg_path, tmp_path, capsysbinary, monkeypatch, form):
    folder = tmp_path / "built"
    library = folder / ("lib.so" if form == "printed elsewhere" else "target/lib.so")
    library.parent.mkdir(parents=True)
    shutil.copy(linalg_path, library)
    monkeypatch.chdir(folder if form == "printed" else tmp_path)
    assert main(["bindings", str(library), *(["--output", "built/ops.py"] * (form == "--output"))]) == 0
    if form != "--output":
        (folder / "ops.py").write_bytes(capsysbinary.readouterr().out)
    lanes.load(linalg_path)
    moved = folder.rename(tmp_path / "moved")
    assert runpy.run_path(str(moved / "ops.py"))["cholesky"]([[9.0]]).item() == 3
    assert (str(tmp_path) in (moved / "ops.py").read_text()) == (form != "--output")


def test_a_function_can_be_pickled_for_another_process(gallery):
    assert pickle.loads(pickle.dumps(gallery)) is gallery
    use = "import pickle, sys; assert pickle.load(sys.stdin.buffer)(2, 3) == 7"
    subprocess.run([sys.executable, "-c", use], input=pickle.dumps(gallery.in_), check=True)


@pytest.mark.parametrize(
    "command",
    [
        "ruff check --isolated --select=E4,E7,E9,F,W,I,B,UP",
        "ruff format --isolated --diff",
        "mypy --strict --follow-imports=silent --config-file=",
    ],
)
def test_bindings_pass_linters(bindings, command, pytestconfig):
    tool, *arguments = command.split()
    if not importlib.util.find_spec(tool):
        pytest.skip(f"{tool} is not installed")
    cache = {"MYPY_CACHE_DIR": str(pytestconfig.rootpath / ".mypy_cache" / "bindings")}
    command = [sys.executable, "-m", tool, *arguments, bindings]
    subprocess.run(command, check=True, cwd=bindings.parent, env=os.environ | cache)


def test_version_1_of_the_manifest_is_still_written_and_read(gallery_path):
    stored = json.loads(VERSION_1.read_text())["handlers"]
    written = json.loads(_registry.open_library(gallery_path).cdll.xla_ffi_manifest())["handlers"]
    for handler in stored:
        assert {**handler, "jvp": None} in [{**other, "jvp": None} for other in written]
    echo, exp, exp_jvp = read_manifest(VERSION_1.read_text())
    assert (echo.attributes[1].default.value, echo.attributes[5].choices) == (-1e30, ("down", "nearest_even"))
    assert (exp.jvp, [x.core_rank for x in exp.operands], exp_jvp.public) == (2, [1, 0], False)


ODD_VALUES = [
    None,
    True,
    -1,
    0,
    2**70,
    1.5,
    "",
    "T",
    "class",
    "_",
    "l",
    "a b",
    '"""\\',
    "\0\r\ud800",
    "ﬁ",
    [],
    {},
    [[]],
]


def mutated(document, generator):
    """A copy in which a few values are dropped, odd, or taken from elsewhere in it."""
    root = [copy.deepcopy(document)]
    places = [(root, 0)]
    for parent, key in places:
        child = parent[key]
        places += [
            (child, k) for k in (child if type(child) is dict else range(len(child) if type(child) is list else 0))
        ]
    values = [parent[key] for parent, key in places]
    for parent, key in generator.sample(places, generator.randint(1, 2)):
        if type(parent) is dict and generator.random() < 0.2:
            del parent[key]
        else:
            parent[key] = copy.deepcopy(generator.choice(generator.choice([ODD_VALUES, values])))
    return root[0]


def test_a_damaged_manifest_is_refused_or_gives_valid_bindings():
    generator, document, accepted = random.Random(0), json.loads(VERSION_1.read_text()), 0
    for _ in range(1500):
        text = json.dumps(mutated(document, generator))
        try:
            handlers = read_manifest(text if generator.random() < 0.95 else text[: generator.randrange(len(text))])
            module = ast.parse(module_source(["library.so"], handlers))
        except ManifestError:
            continue
        accepted += 1
        compile(module, "bindings", "exec")
        assert sum(type(node) is ast.FunctionDef for node in module.body) == sum(h.public for h in handlers)
    assert 100 < accepted < 1400


def test_a_damaged_question_gets_an_answer(gallery_path):
    generator, library, replies = random.Random(0), _registry.open_library(gallery_path), []
    attributes = {"axis": {"scalar": {"dtype": "int8", "bytes": [255]}}}
    for _ in range(3000):
        operands = [["float32", generator.choices([0, 1, 3, 2**31, 2**63], k=2)]] * generator.randint(1, 2)
        question = mutated({"operands": operands, "attributes": generator.choice([{}, attributes])}, generator)
        handler, reply = generator.choice(library.handlers), _registry._Reply(replies.append)
        library.cdll.xla_ffi_infer(handler.index, json.dumps(question).encode(), reply)
    assert len(replies) == 3000
    assert any(b"results" in reply for reply in replies)
    assert [reply for reply in replies if b"panicked" in reply] == []
