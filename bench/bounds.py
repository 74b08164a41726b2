"""Marks a figure as a lower or an upper bound, when a query that it depends on has timed out."""

from enum import StrEnum


class Bound(StrEnum):
    EXACT = "exact"
    LOWER = "lower"
    UPPER = "upper"
    NEITHER = "neither"

    @classmethod
    def of_time(cls, timed_out: bool) -> "Bound":
        return cls.LOWER if timed_out else cls.EXACT

    @classmethod
    def of_ratio(cls, dividend_timed_out: bool, divisor_timed_out: bool) -> "Bound":
        if divisor_timed_out:
            return cls.NEITHER if dividend_timed_out else cls.UPPER
        return cls.of_time(dividend_timed_out)

    @property
    def sign(self) -> str:
        """The character that precedes the figure in a table or a chart."""
        return {Bound.LOWER: ">", Bound.UPPER: "<", Bound.NEITHER: "?"}.get(self, "")

    @property
    def remark(self) -> str:
        if self is Bound.NEITHER:
            return "not even a bound: both engines timed out"
        return "" if self is Bound.EXACT else f"{self} bound, after a time-out"
