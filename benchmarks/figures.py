"""What a run found, beside its targets: as a table, a plot, and a section of a page."""

import os
import platform
import re
import sqlite3
import time
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryFile

from benchmarks.racing import Result

_PEERS = ("dbos", "eventsourcing", "huey", "persist-queue")
_HEADINGS = ("Case", "Measured", "Beside", "Ratio (quartiles)", "Target", "Met")
_SECTION = re.compile(r"(?<=<!-- figures -->\n).*?(?=<!-- /figures -->)", re.DOTALL)


@dataclass(frozen=True)
class Figure:
    case: str
    measured: str
    beside: str = ""
    ratios: tuple[float, ...] = ()
    """One for each round."""
    target: str = ""
    met: bool | None = None
    goal: float | None = None
    """The least speed-up that meets the target, for the plot."""
    rival: str = ""

    def cells(self) -> tuple[str, ...]:
        ratio = f"{median(self.ratios):.2f}x" if self.ratios else ""
        if self.ratios[1:]:
            low, _, high = quantiles(self.ratios, method="inclusive")
            ratio += f" ({low:.2f}-{high:.2f})"
        met = {None: "", True: "yes", False: "NO"}[self.met]
        return self.case, self.measured, self.beside, ratio, self.target, met


def rate(result: Result) -> str:
    return f"{1 / result.seconds:,.0f}/s"


def speedup(case: str, ours: Result, theirs: Result, goal: float | None = None) -> Figure:
    ratios = tuple(ours.speedups(theirs))
    return Figure(
        case,
        f"{rate(ours)}, {ours.cpu_seconds * 1e6:,.1f} µs CPU",
        f"{theirs.name} {rate(theirs)}",
        ratios,
        f"{goal:g}x" if goal else "",
        median(ratios) >= goal if goal else None,
        goal,
        theirs.name,
    )


def at_most(case: str, value: float, limit: float, unit: str, beside: str = "") -> Figure:
    return Figure(case, f"{value:,.1f} {unit}", beside, (), f"≤ {limit:g} {unit}", value <= limit)


def table(figures: list[Figure]) -> list[str]:
    rows = [_HEADINGS, *(figure.cells() for figure in figures)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, tuple("-" * width for width in widths))
    return [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows]


def sync_seconds(folder: Path) -> float:
    """What it costs to rewrite one page and flush it."""
    samples = []
    with TemporaryFile(dir=folder) as file:
        for _ in range(101):
            os.pwrite(file.fileno(), os.urandom(4096), 0)
            started = time.perf_counter()
            os.fdatasync(file.fileno())
            samples.append(time.perf_counter() - started)
    return median(samples)


def machine(folder: Path) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    peers = ", ".join(f"{peer} {version(peer)}" for peer in _PEERS)
    return (
        f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}, "
        f"where one sync takes {sync_seconds(folder) * 1e6:.0f} µs. "
        f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}, {peers}."
    )


def plot(figures: list[Figure], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure as Canvas

    shown = [figure for figure in reversed(figures) if figure.goal]
    ratios, rows = [median(figure.ratios) for figure in shown], range(len(shown))
    canvas = Canvas(figsize=(9, 1.2 + 0.36 * len(shown)), layout="constrained")
    axes = canvas.subplots()
    axes.axvline(1, color="0.6", linewidth=1)
    axes.hlines(rows, 1, ratios, color="tab:blue")
    axes.scatter(ratios, rows, color="tab:blue", label="measured", zorder=3)
    axes.scatter([f.goal for f in shown], rows, 180, color="black", marker="|", label="target")
    for row, ratio in zip(rows, ratios, strict=True):
        place = {"xytext": (0, 9), "textcoords": "offset points", "ha": "center", "size": 8}
        axes.annotate(f"{ratio:.2f}x", (ratio, row), **place)
    axes.set_yticks(rows, [f"{figure.case} / {figure.rival}" for figure in shown])
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set(xlabel="botpost's rate over the other's", ylim=(-0.6, len(shown) - 0.2))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="upper right")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "botpost"}):
        canvas.savefig(path, metadata={"Date": None})


def publish(figures: list[Figure], about: str, page: Path) -> None:
    """Rewrite the page's marked section, and the plot beside it."""
    picture = page.with_suffix(".svg")
    lines = [f"![Speed beside the peers]({picture.name})", "", *table(figures), "", about, ""]
    text, found = _SECTION.subn(lambda _: "\n".join(lines), page.read_text())
    if not found:
        raise ValueError(f"{page} has no <!-- figures --> section")
    plot(figures, picture)
    page.write_text(text)
