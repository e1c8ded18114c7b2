"""`python -m jax_lanes demo` and `info`."""

import os
import re
import struct
import subprocess
import sys
import zlib

import jax
import numpy as np
import pytest

from jax_lanes import _demo
from jax_lanes.__main__ import main


def test_info_reports_the_level_that_the_library_uses():
    environment = {**os.environ, "JAX_LANES_SIMD": "portable"}
    text = subprocess.check_output([sys.executable, "-m", "jax_lanes", "info"], env=environment, text=True, timeout=120)
    assert re.search(rf"^jax +{jax.__version__}$", text, re.M)
    assert re.search(r"^SIMD level +portable$", text, re.M)
    assert re.search(r"^threads +[1-9]", text, re.M)


def test_the_demo_draws_the_mandelbrot_set(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(_demo, "WIDTH", 96)
    monkeypatch.setattr(_demo, "HEIGHT", 64)
    monkeypatch.setattr(_demo, "COLLATZ_STARTS", 1000)
    assert main(["demo", str(tmp_path / "set.png")]) == 0
    assert len(re.findall(r"\dx$", capsys.readouterr().out, re.M)) == 5

    png = (tmp_path / "set.png").read_bytes()
    assert png[:8] == b"\x89PNG\r\n\x1a\n"
    assert struct.unpack_from(">II", png, 16) == (96, 64)
    rows = np.frombuffer(zlib.decompress(png[png.index(b"IDAT") + 4 :]), np.uint8).reshape(64, -1)
    black = (rows[:, 1:].reshape(64, 96, 3) == 0).all(-1)
    # The set's area is about 1.5, and the picture's is 3.3 by 2.2.
    assert black.mean() * 3.3 * 2.2 == pytest.approx(1.5, abs=0.1)


def test_the_demo_reports_a_bad_path_at_once(tmp_path, capsys):
    with pytest.raises(SystemExit, match="1"):
        main(["demo", str(tmp_path / "missing" / "set.png")])
    assert "missing" in capsys.readouterr().err
