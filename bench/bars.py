"""A bar chart as plain SVG: each engine's time for each query, on a logarithmic axis."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from bench.report import number
from bench.svg import GRID, document, line, text

COLOURS = {"opencl_ext": "#0b62a4", "DuckDB": "#d9a21b", "PostgreSQL": "#8a8a8a"}

_WIDTH, _LEFT, _RIGHT, _TOP = 780, 270, 720, 70
_BAR, _GAP = 14, 14


@dataclass(frozen=True)
class Bars:
    title: str
    milliseconds: dict[str, dict[str, float]]

    def svg(self) -> str:
        bottom = _TOP + self._row_height() * len(self.milliseconds)
        return document(_WIDTH, bottom + 50, [*self._frame(bottom), *self._bars()])

    def _colours(self) -> dict[str, str]:
        shown = {engine for times in self.milliseconds.values() for engine in times}
        return {engine: colour for engine, colour in COLOURS.items() if engine in shown}

    def _row_height(self) -> int:
        return _BAR * len(self._colours()) + _GAP

    def _frame(self, bottom: int) -> Iterator[str]:
        yield text(_WIDTH / 2, 24, self.title, "middle")
        for place, (engine, colour) in enumerate(self._colours().items()):
            yield _bar(_LEFT + 130 * place, 42, _BAR, colour)
            yield text(_LEFT + 130 * place + _BAR + 6, 53, engine, "start")
        for tick in (10.0**decade for decade in self._decades()):
            yield line(self._x(tick), _TOP, self._x(tick), bottom, GRID)
            yield text(self._x(tick), bottom + 16, f"{tick:,g}", "middle")
        yield text((_LEFT + _RIGHT) / 2, bottom + 38, "milliseconds, on a logarithmic axis", "middle")

    def _bars(self) -> Iterator[str]:
        for row, (query, times) in enumerate(self.milliseconds.items()):
            top = _TOP + self._row_height() * row + _GAP / 2
            yield text(_LEFT - 10, top + (self._row_height() - _GAP) / 2 + 4, query, "end")
            for place, (engine, colour) in enumerate(self._colours().items()):
                if engine in times:
                    y, end = top + _BAR * place, self._x(times[engine])
                    yield _bar(_LEFT, y, end - _LEFT, colour)
                    yield text(end + 5, y + _BAR - 3, number(times[engine]), "start")

    def _decades(self) -> range:
        logarithms = [math.log10(time) for times in self.milliseconds.values() for time in times.values()]
        return range(math.floor(min(logarithms) - 0.1), math.floor(max(logarithms)) + 2)

    def _x(self, value: float) -> float:
        decades = self._decades()
        return _LEFT + (_RIGHT - _LEFT) * (math.log10(value) - decades[0]) / (decades[-1] - decades[0])


def _bar(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{_BAR - 2}" fill="{colour}"/>'
