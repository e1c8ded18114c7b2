"""The command line: `python -m jax_lanes COMMAND`."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from jax_lanes import _demo, _info, _run
from jax_lanes._plugins import bindings, project


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m jax_lanes")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    demo = commands.add_parser("demo", help="draw a fractal, check it against JAX and print the speed-ups")
    demo.add_argument("picture", nargs="?", type=Path, default="fractal.png", help="the PNG file to write")
    demo.set_defaults(run=lambda options: _demo.run(options.picture))

    run = commands.add_parser("run", help="run a script with every jax.vmap and jax.jit replaced")
    run.add_argument("--report", action="store_true", help="end with a table of the call sites on standard error")
    run.add_argument("-m", dest="is_module", action="store_true", help="run a module, as python -m does")
    run.add_argument("command", nargs=argparse.PARSER, metavar="SCRIPT", help="the script or module, and its arguments")
    run.set_defaults(run=lambda options: _run.run(options.command, is_module=options.is_module, reports=options.report))

    info = commands.add_parser("info", help="print the versions, the SIMD level and the number of threads")
    info.set_defaults(run=lambda options: print(_info.describe()))

    generate = commands.add_parser("bindings", help="print a typed Python module for a plugin built with xla-ffi")
    generate.add_argument("library", type=Path, metavar="LIBRARY", help="the plugin's shared library")
    generate.add_argument("-o", "--output", type=Path, metavar="FILE", help="write it here, with a relative path only")
    generate.set_defaults(run=lambda options: bindings.run(options.library, options.output))

    new = commands.add_parser("new", help="start a plugin project that builds to a wheel")
    new.add_argument("folder", type=Path, metavar="FOLDER", help="the folder to make, whose name is the package's")
    new.add_argument("--checkout", type=Path, metavar="PATH", help="take jax-lanes and xla-ffi from this source tree")
    new.set_defaults(run=lambda options: project.create(options.folder, options.checkout))

    options = parser.parse_args(arguments)
    try:
        return options.run(options) or 0
    except (OSError, ValueError) as error:
        parser.exit(1, f"{parser.prog}: error: {error}\n")


if __name__ == "__main__":
    sys.exit(main())
