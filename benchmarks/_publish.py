"""Writes results into docs/."""

import os
import platform
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import jax

from jax_lanes._info import describe

DOCS = Path(__file__).parent.parent / "docs"


def level() -> str:
    return describe().split("SIMD level")[1].split()[0]


def machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    processor = name[1] if name else platform.machine()
    return f"Measured on {os.cpu_count()} cores of an {processor}, SIMD level {level()}, jax {jax.__version__}."


def figure(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:#.3g}".rstrip(".")


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, rule, *rows])


def replace_section(page: str, text: str, section: str = "results") -> None:
    begin, end = f"<!-- begin {section} -->", f"<!-- end {section} -->"
    before, rest = (DOCS / page).read_text().split(begin)
    (DOCS / page).write_text(f"{before}{begin}\n\n{text}\n\n{end}{rest.split(end)[1]}")


def chart(name: str, speedups: Mapping[str, tuple[float, float]]) -> None:
    """Bars for the speed-up over the best peer, and marks for that over `jax.vmap`."""
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": name, "font.size": 9})
    labels = sorted(speedups, key=lambda label: speedups[label][0])
    best, vmap = zip(*(speedups[label] for label in labels), strict=True)
    figure, axes = pyplot.subplots(figsize=(7.5, 4.8), layout="constrained")
    colours = ["#2b6cb0" if ratio >= 1 else "#c05621" for ratio in best]
    axes.barh(labels, [ratio - 1 for ratio in best], left=1, color=colours, label="over the best peer")
    axes.plot(vmap, labels, "|", color="black", markersize=9, label="over jax.vmap")
    for label, ratio in zip(labels, best, strict=True):
        axes.annotate(
            f"{ratio:.1f}", (min(ratio, 1), label), (-4, 0), textcoords="offset points", ha="right", va="center"
        )
    axes.set(xscale="log", xlim=(min(*best, 1) / 1.6, None), xlabel="speed-up of lanes.map")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(DOCS / name, metadata={"Date": None, "Creator": None})
