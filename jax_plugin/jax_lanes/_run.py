"""`python -m jax_lanes run`: installs, and then runs a script or a module as `python` would."""

from __future__ import annotations

import atexit
import os
import runpy
import sys
from collections.abc import Sequence
from types import TracebackType

from jax_lanes._install import install


def run(target: str, arguments: Sequence[str], *, is_module: bool, reports: bool) -> None:
    installation = install()
    if reports:  # After a traceback, the script's own threads and its handlers of the exit.
        atexit.register(lambda: print(f"\n{installation}", file=sys.stderr))
    sys.argv[:] = [target, *arguments]
    sys.excepthook = _print_from_script
    if is_module:
        runpy._run_module_as_main(target)  # type: ignore[attr-defined]
        return
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(target))
    runpy.run_path(target, run_name="__main__")


def _print_from_script(kind: type[BaseException], error: BaseException, frames: TracebackType | None) -> None:
    while frames and frames.tb_frame.f_globals.get("__package__") in ("", __package__) and frames.tb_next:
        frames = frames.tb_next
    sys.__excepthook__(kind, error.with_traceback(frames), frames)
