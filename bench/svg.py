"""The pieces of SVG that the charts share."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from html import escape
from typing import Self

GRID = "#dddddd"


@dataclass(frozen=True)
class LogAxis:
    """A logarithmic axis of whole decades, from the coordinate `start` to `end`."""

    decades: range
    start: float
    end: float

    @classmethod
    def spanning(cls, least: float, greatest: float, start: float, end: float) -> Self:
        return cls(range(math.floor(math.log10(least)), math.floor(math.log10(greatest)) + 2), start, end)

    @property
    def ticks(self) -> list[float]:
        return [10.0**decade for decade in self.decades]

    def at(self, value: float) -> float:
        return self.start + (self.end - self.start) * (math.log10(value) - self.decades[0]) / (len(self.decades) - 1)


def document(width: int, height: int, elements: Iterable[str]) -> str:
    """The background is white, so that a chart reads the same on a light and on a dark page."""
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" '
        'font-family="sans-serif" font-size="13">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
        *elements,
        "</svg>",
    ]
    return "\n".join(lines) + "\n"


def line(x1: float, y1: float, x2: float, y2: float, colour: str) -> str:
    return f'<line x1="{x1:.1f}" y1="{y1:.1f}" x2="{x2:.1f}" y2="{y2:.1f}" stroke="{colour}"/>'


def text(x: float, y: float, words: str, anchor: str, colour: str = "black") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" fill="{colour}">{escape(words)}</text>'


def heading(x: float, y: float, words: str, size: int = 13) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" font-size="{size}" font-weight="bold">{escape(words)}</text>'


def rectangle(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{colour}"/>'


def circle(x: float, y: float, radius: float, colour: str) -> str:
    return f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{radius}" fill="{colour}"/>'


def triangle(x: float, y: float, size: float, colour: str) -> str:
    """It points to the right, or to the left if `size` is negative."""
    corners = ((x + size, y), (x - size, y - size), (x - size, y + size))
    points = " ".join(f"{corner_x:.1f},{corner_y:.1f}" for corner_x, corner_y in corners)
    return f'<polygon points="{points}" fill="{colour}"/>'
