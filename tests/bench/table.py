"""Figures, their ratios and the table."""

import math
import random
import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

FLOOR = "Floor"
OURS = "nicdra"
RESAMPLES = 2000
Samples = Sequence[float]


@dataclass
class Line:
    measure: str
    cells: Mapping[str, Samples]  # by column
    remark: str = ""


def requests_line(measure: str, counts: Counter[str], each_of: int) -> Line:
    kinds = ", ".join(f"{count / each_of:g} {kind}" for kind, count in sorted(counts.items()))
    return Line(measure, {OURS: [counts.total() / each_of]}, kinds)


def p99(samples: Samples) -> float:
    return sorted(samples)[math.ceil(len(samples) * 0.99) - 1]


def number(value: float) -> str:
    """Three significant digits, or more for a large number."""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:.3g}"


def against(cells: Mapping[str, Samples], rivals: Iterable[str]) -> str:
    """Compare our median with the lowest of the rivals'."""
    medians = {name: statistics.median(cells[name]) for name in rivals if name in cells}
    if not medians:
        return ""
    best = min(medians, key=lambda name: medians[name])
    if medians[best] <= 0:  # A difference can be negative.
        return f"{best} is at {number(medians[best]) if medians[best] else 'zero'}"
    return f"{number(statistics.median(cells[OURS]) / medians[best])} x {best}"


def difference(cells: Mapping[str, Samples], rivals: Iterable[str]) -> str:
    """Say by how much our figure exceeds the best rival's of the same round, and how surely."""
    names = [name for name in rivals if name in cells]
    if not names:
        return ""
    best = min(names, key=lambda name: statistics.median(cells[name]))
    gaps = [ours - theirs for ours, theirs in zip(cells[OURS], cells[best], strict=True)]
    draw = random.Random(0).choices
    medians = [statistics.median(draw(gaps, k=len(gaps))) for _ in range(RESAMPLES)]
    low, *_, high = statistics.quantiles(medians, n=40)
    interval = f"95% interval {number(low)} to {number(high)}"
    return f"{number(statistics.median(gaps))} more than {best} ({interval})"


def join(*remarks: str) -> str:
    return "; ".join(filter(None, remarks))


def _cell(samples: Samples) -> str:
    if len(samples) < 2:
        return "".join(map(number, samples))
    low, middle, high = statistics.quantiles(samples, method="inclusive")
    return f"{number(middle)} ({number(low)} to {number(high)})"


def _ratio(line: Line, baseline: str) -> str:
    ours, theirs = (statistics.median(line.cells.get(name) or [0]) for name in (OURS, baseline))
    return number(ours / theirs) if theirs else ""


def render(lines: Sequence[Line], names: Sequence[str], baseline: str = "") -> str:
    """Return Markdown. A cell is a median with its quartiles, or a single figure."""
    columns = [FLOOR, *names]
    rows = [["Measure", *columns, *[f"{OURS} / {baseline}"] * bool(baseline), "Remark"]]
    for line in lines:
        cells = [_cell(line.cells.get(column, ())) for column in columns]
        cells += [_ratio(line, baseline)] if baseline else []
        rows.append([line.measure, *cells, line.remark])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)
