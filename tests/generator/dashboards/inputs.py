"""Chooses columns of a wanted type. If the source has none, an expression of another column stands in."""

import re
from dataclasses import replace
from decimal import Decimal

from tests.generator.dashboards.sources import Source
from tests.generator.data.kinds import (
    DOUBLE,
    FAR_MOMENTS,
    FLOATS,
    INTEGER,
    INTEGERS,
    INTERVAL,
    TEXT,
    TIMESTAMP,
    has_one_spelling,
)
from tests.generator.data.tables import Column, expression

RECENT = re.compile(r"(19|20)\d\d-")
HOUR = 3600 * 10**6
MICROSECONDS = {"us": 1, "hour": HOUR, "day": 24 * HOUR, "mon": 720 * HOUR, "y": 8640 * HOUR}


def is_within(column: Column, digits: int) -> bool:
    """Whether the first digit of each number, other than 0, NaN and infinity, is this near the decimal point."""
    return all(abs(number.adjusted()) < digits for number in map(Decimal, column.values) if number)


def has_far_moments(column: Column) -> bool:
    return not FAR_MOMENTS.isdisjoint(column.values)


def is_ordinary_moment(column: Column) -> bool:
    """Whether no arithmetic on its values raises an error. A sum of many durations since the year 1 would overflow."""
    return all(map(RECENT.match, column.values))


def has_equal_intervals(column: Column) -> bool:
    """Whether some are equal though written differently, as '1 day' and '24 hours' are."""
    texts = set(column.values)
    parts = (re.findall(r"(-?\d+) (us|hour|day|mon|y)", text) for text in texts)
    return len({sum(int(count) * MICROSECONDS[unit] for count, unit in part) for part in parts}) < len(texts)


class Inputs:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.rng = source.rng

    def of_family(self, family: str) -> list[Column]:
        return [column for column in self.source.columns if column.kind.family == family]

    def any(self) -> Column:
        """Prefers the columns whose equal values may have different spellings."""
        columns = self.source.columns
        return self.rng.choices(columns, [1 if has_one_spelling(column.kind) else 2 for column in columns])[0]

    def small(self) -> Column:
        divisor = self.rng.choice([2, 3, 7, 12, 100])
        return expression(f"({self.source.serial} % {divisor})", INTEGER, [str(n) for n in range(divisor)])

    def integer(self) -> Column:
        return self.rng.choice([column for column in self.source.columns if column.kind in INTEGERS])

    def exact(self) -> Column:
        """Returns an integer or a numeric column.

        It prefers numerics, which are rarer and have more ways to go wrong.
        """
        columns = [column for column in self.of_family("number") if column.kind not in FLOATS]
        return self.rng.choices(columns, [1 if column.kind in INTEGERS else 4 for column in columns])[0]

    def number(self, digits: int) -> Column:
        """A number of any type, for which `is_within` holds."""
        column = self.rng.choice(self.of_family("number"))
        if is_within(column, digits):
            return column
        return expression(f"({self.integer().ref} % 1000)", INTEGER, ["0", "7", "-999"])

    def floating(self, digits: int) -> Column:
        columns = [column for column in self.source.columns if column.kind in FLOATS and is_within(column, digits)]
        if columns:
            return self.rng.choice(columns)
        column = self.number(digits)
        return replace(column, ref=f"{column.ref}::float8", kind=DOUBLE)

    def text(self, beside: Column | None = None) -> Column:
        """Returns a text column whose collation does not conflict with that of `beside`."""
        columns = [
            column
            for column in self.of_family("text")
            if beside is None or (column is not beside and column.kind.collation in ("", beside.kind.collation))
        ]
        if columns:
            return self.rng.choice(columns)
        column = self.rng.choice([self.small(), self.integer()])
        return replace(column, ref=f"{column.ref}::text", kind=TEXT)

    def moment(self, beside: Column | None = None) -> Column:
        """Returns a date or, more often, a timestamp. It has the type of `beside` if another column has that type."""
        columns = [column for column in self.of_family("moment") if column is not beside]
        columns = [column for column in columns if beside and column.kind is beside.kind] or columns
        if columns:
            return self.rng.choices(columns, [1 if column.kind.base == "date" else 4 for column in columns])[0]
        sql = f"(timestamp '2021-03-13' + {self.source.serial} * interval '{self.rng.choice([7, 433])} seconds')"
        return expression(sql, TIMESTAMP, ["2021-03-13 00:01:10", "2021-03-13 02:00", "2021-03-14 02:30"])

    def ordinary_moment(self, beside: Column | None = None, chance: float = 1) -> Column:
        """Like `moment`, but with the given chance the values on which arithmetic fails are replaced by NULL."""
        column = self.moment(beside)
        if is_ordinary_moment(column) or self.rng.random() >= chance:
            return column
        sql = f"CASE WHEN {column.ref} BETWEEN '1900-01-01' AND '2100-01-01' THEN {column.ref} END"
        values = [value for value in column.values if RECENT.match(value)]
        return expression(sql, column.kind, values or ["2000-01-01"])

    def duration(self) -> Column:
        """An interval of which equal values look the same."""
        start = self.ordinary_moment()
        end = self.ordinary_moment(start)
        cast = "::timestamp" if start.kind.base == end.kind.base == "date" else ""
        return expression(f"({end.ref}{cast} - {start.ref})", INTERVAL, ["0", "1 hour", "-2 days", "900 days"])

    def interval(self) -> Column:
        """Returns an interval column whose sum overflows either in every order of the rows or in none."""
        columns = [c for c in self.of_family("interval") if not any("178000000 y" in value for value in c.values)]
        return self.rng.choice(columns) if columns and self.rng.random() < 0.8 else self.duration()
