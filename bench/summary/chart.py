"""Draws the headline chart. Each suite has bars for its means and a dot for each query, and the live table is below."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bench.bounds import Bound
from bench.report import number
from bench.suite.definition import DUCKDB, OPENCL, POSTGRES
from bench.summary.headline import Headline, Live, SuiteSummary
from bench.svg import GRID, LogAxis, circle, document, heading, line, rectangle, text, triangle

_COLOURS = {OPENCL: "#0b62a4", DUCKDB: "#c98a00", POSTGRES: "#8a8a8a"}
_MUTED, _LOSS_AREA = "#555555", "#fdf3dc"
_WIDTH, _MARGIN = 900, 20
# These are the left and the right edge of the bars and of the dots.
_BARS, _DOTS = (195, 470), (545, 870)
_ROW, _BAR, _RADIUS = 76, 16, 3.2
_LIVE_ROW = 24


@dataclass(frozen=True)
class _Panel:
    elements: list[str]
    bottom: float


def draw(headline: Headline) -> str:
    panels = [_Panel([heading(_MARGIN, 30, f"opencl_ext on {headline.title}", 16)], 40)]
    if headline.suites:
        panels.append(_suites(headline.suites, panels[-1].bottom))
    if headline.live:
        panels.append(_live(headline.live, panels[-1].bottom))
    return document(_WIDTH, round(panels[-1].bottom + 10), (element for panel in panels for element in panel.elements))


def _suites(suites: Sequence[SuiteSummary], top: float) -> _Panel:
    first = top + 52
    bottom = first + _ROW * len(suites)
    elements: list[str] = []
    has_dots = any(suite.over_duckdb for suite in suites)
    if has_dots:
        elements += _dots(suites, first)
    elements += _means(suites, first, _BARS[1] if has_dots else _DOTS[1] - 40)
    for row, suite in enumerate(suites):
        y = first + _ROW * row
        elements.append(line(_MARGIN, y, _WIDTH - _MARGIN, y, GRID))
        elements.append(text(_MARGIN, y + _ROW / 2 - 4, suite.title, "start"))
        elements.append(text(_MARGIN, y + _ROW / 2 + 14, suite.extent, "start", _MUTED))
    if any(time.timed_out for suite in suites for query in suite.queries for time in query.times.values()):
        note = (
            "A query that was cut off counts as taking the cutoff. The signs > and <, and a triangle, mark such bounds."
        )
        return _Panel([*elements, text(_MARGIN, bottom + 40, note, "start", _MUTED)], bottom + 50)
    return _Panel(elements, bottom + 26)


def _means(suites: Sequence[SuiteSummary], top: float, right: float) -> Iterator[str]:
    # The margin keeps the shortest bar visible.
    times = [time.milliseconds for suite in suites for time in suite.mean.times.values()]
    axis = LogAxis.spanning(min(times) / 1.3, max(times), _BARS[0], right)
    yield heading(axis.start, top - 30, "Geometric mean in ms, on a log axis")
    x = axis.start
    for engine, colour in _COLOURS.items():
        if any(engine in suite.mean.times for suite in suites):
            yield rectangle(x, top - 21, 11, 11, colour)
            yield text(x + 15, top - 11, engine, "start")
            x += 105
    yield from _grid(axis, top, top + _ROW * len(suites), "")
    for row, suite in enumerate(suites):
        engines = [engine for engine in _COLOURS if engine in suite.mean.times]
        for position, engine in enumerate(engines):
            time = suite.mean.times[engine]
            y, end = top + _ROW * (row + 0.5) + _BAR * (position - len(engines) / 2), axis.at(time.milliseconds)
            yield rectangle(axis.start, y + 1, end - axis.start, _BAR - 2, _COLOURS[engine])
            yield text(end + 5, y + _BAR - 3, str(time), "start")


def _dots(suites: Sequence[SuiteSummary], top: float) -> Iterator[str]:
    """The axis reaches to both sides of 1, so that the side on which DuckDB wins is there even if it is empty."""
    factors = [speed_up.factor for suite in suites for speed_up in suite.over_duckdb.values()]
    axis = LogAxis.spanning(min(0.5, *factors), max(2, *factors), *_DOTS)
    bottom, even = top + _ROW * len(suites), axis.at(1)
    yield heading(axis.start, top - 30, "Each query's speed-up over DuckDB")
    yield rectangle(axis.start, top, even - axis.start, bottom - top, _LOSS_AREA)
    yield text(even - 6, top - 11, "slower", "end", _MUTED)
    yield text(even + 6, top - 11, "faster", "start", _MUTED)
    yield from _grid(axis, top, bottom, "x")
    yield line(even, top - 22, even, bottom, _MUTED)
    for row, suite in enumerate(suites):
        y = top + _ROW * row
        speed_ups = sorted(suite.over_duckdb.values(), key=lambda speed_up: speed_up.factor)
        score = f"DuckDB wins {len(suite.losses)} of {len(speed_ups)}" if speed_ups else "DuckDB was not run"
        yield text(axis.end, y + 16, score, "end", "black" if speed_ups else _MUTED)
        xs = [axis.at(speed_up.factor) for speed_up in speed_ups]
        for speed_up, x, offset in zip(speed_ups, xs, _swarm(xs), strict=True):
            colour = _COLOURS[DUCKDB if speed_up.factor < 1 else OPENCL if speed_up.factor > 1 else POSTGRES]
            centre = y + _ROW / 2 + 9 + offset
            if speed_up.bound is Bound.EXACT:
                yield circle(x, centre, _RADIUS, colour)
            else:
                yield triangle(x, centre, (-1.6 if speed_up.bound is Bound.UPPER else 1.6) * _RADIUS, colour)


def _swarm(xs: Sequence[float]) -> list[float]:
    """Returns for each dot the least vertical offset at which it overlaps no earlier one, or else the roomiest."""
    placed: list[tuple[float, float]] = []

    def room(point: tuple[float, float]) -> float:
        return min([2 * _RADIUS + 0.5, *(math.dist(point, other) for other in placed)])

    for x in xs:
        placed.append(max(((x, offset) for offset in sorted(range(-23, 24), key=abs)), key=room))
    return [offset for _, offset in placed]


def _grid(axis: LogAxis, top: float, bottom: float, unit: str) -> Iterator[str]:
    for tick in axis.ticks:
        yield line(axis.at(tick), top, axis.at(tick), bottom, GRID)
        yield text(axis.at(tick), bottom + 16, f"{tick:,g}{unit}", "middle", _MUTED)


def _live(live: Live, top: float) -> _Panel:
    """These bars are on a linear scale from zero."""
    elements = [heading(_BARS[0], top + 24, f"{live.title} at rest and under writes, median in ms")]
    pixels = (_BARS[1] - _BARS[0]) / max(phase.median for phase in live.phases)
    y = top + 36
    for phase in live.phases:
        label = number(phase.median) + (f" (99% within {number(phase.p99)})" if phase.p99 else "")
        elements.append(text(_MARGIN, y + _BAR - 3, phase.title, "start"))
        elements.append(rectangle(_BARS[0], y + 1, pixels * phase.median, _BAR - 2, _COLOURS[OPENCL]))
        elements.append(text(_BARS[0] + pixels * phase.median + 5, y + _BAR - 3, label, "start"))
        y += _LIVE_ROW
    if live.kept:
        elements.append(text(_MARGIN, y + 14, live.cost_to_writers, "start", _MUTED))
        y += _LIVE_ROW
    return _Panel(elements, y)
