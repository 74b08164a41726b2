"""A line chart as plain SVG: one curve and some horizontal lines to compare it with, on a logarithmic y axis."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from bench.svg import GRID, LogAxis, circle, document, line, text

_WIDTH, _HEIGHT = 720, 420
_LEFT, _RIGHT, _TOP, _BOTTOM = 70, 610, 45, 360
_X_STEP = 25
_CURVE, _LEVEL = "#0b62a4", "#a4480b"


@dataclass(frozen=True)
class LineChart:
    title: str
    x_label: str
    y_label: str
    name: str
    curve: list[tuple[float, float]]
    levels: dict[str, float]

    def svg(self) -> str:
        return document(_WIDTH, _HEIGHT, [*self._axes(), *self._data()])

    def _axes(self) -> Iterator[str]:
        middle = (_LEFT + _RIGHT) / 2
        yield text(middle, _TOP - 20, self.title, "middle")
        yield text(middle, _BOTTOM + 45, self.x_label, "middle")
        yield f'<g transform="rotate(-90)">{text(-(_TOP + _BOTTOM) / 2, 20, self.y_label, "middle")}</g>'
        for tick in self._x_ticks():
            yield line(self._x(tick), _TOP, self._x(tick), _BOTTOM, GRID)
            yield text(self._x(tick), _BOTTOM + 20, str(tick), "middle")
        for tick_value in self._y_axis().ticks:
            yield line(_LEFT, self._y(tick_value), _RIGHT, self._y(tick_value), GRID)
            yield text(_LEFT - 8, self._y(tick_value) + 4, f"{tick_value:g}", "end")

    def _data(self) -> Iterator[str]:
        for name, level in self.levels.items():
            yield line(_LEFT, self._y(level), _RIGHT, self._y(level), _LEVEL)
            yield text(_RIGHT + 8, self._y(level) + 4, name, "start", _LEVEL)
        points = [(self._x(x), self._y(y)) for x, y in sorted(self.curve)]
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
        yield f'<polyline points="{path}" fill="none" stroke="{_CURVE}" stroke-width="2"/>'
        for x, y in points:
            yield circle(x, y, 3.5, _CURVE)
        yield text(_RIGHT + 8, points[-1][1] + 4, self.name, "start", _CURVE)

    def _x_ticks(self) -> range:
        largest = max(1, round(max(x for x, _ in self.curve)))
        step = _X_STEP * math.ceil(largest / (10 * _X_STEP))
        return range(0, largest + step, step)

    def _y_axis(self) -> LogAxis:
        values = [*(y for _, y in self.curve), *self.levels.values()]
        return LogAxis.spanning(min(values), max(values), _BOTTOM, _TOP)

    def _x(self, value: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * value / self._x_ticks()[-1]

    def _y(self, value: float) -> float:
        return self._y_axis().at(value)
