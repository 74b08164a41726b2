"""Compares answers in which a row may stand in for another, because the two are equal or tie in the sort order."""

from collections import Counter
from decimal import Decimal

from tests.generator.sql.query import Alternatives
from tests.support.session import Answer, TextRow

# By OID: numeric and the floats, whose min and max may be any spelling of the value.
SPELLED_TYPES = (700, 701, 1700)


def alternatives_difference(alternatives: Alternatives, got: Answer, want: Answer, classified: Answer) -> str | None:
    """Describes the first difference that ties do not explain, if there is one.

    `classified` is the answer to `alternatives.sql`, which puts rows that tie into one class. Both answers must hold
    the same classes. Any columns beyond the classified ones must be the same.
    """
    if got.types != want.types or len(got.rows) != len(want.rows):
        return f"{len(got.rows)} rows of {got.types}, expected {len(want.rows)} of {want.types}"
    width = len(classified.types) - 1
    classes = {row[:width]: row[width] for row in classified.rows}
    extra = Counter(row[:width] for row in got.rows) - Counter(row[:width] for row in classified.rows)
    if wrong := [row for row in extra if row not in classes or not alternatives.may_repeat]:
        return f"these rows come more often than the input has them: {wrong!s:.1000}"

    def class_of(row: TextRow) -> TextRow:
        return (classes[row[:width]], *row[width:])

    if alternatives.is_ordered:
        for position, (row, wanted) in enumerate(zip(got.rows, want.rows, strict=True)):
            if class_of(row) != class_of(wanted):
                return f"position {position} holds {row!s:.1000}, expected a row like {wanted!s:.1000}"
    elif surplus := Counter(map(class_of, got.rows)) - Counter(map(class_of, want.rows)):
        return f"too many rows are like these: {[row for row in got.rows if class_of(row) in surplus]!s:.1000}"
    return None


def limit_difference(got: Answer, want: Answer, ranked: Answer) -> str | None:
    """Describes the first difference between two answers under a limit that ties do not explain, if there is one.

    Each position must hold a different row of `ranked`, with the rank that PostgreSQL's answer has at that position.
    """

    def plain(row: TextRow) -> list[object]:
        cells = zip(row, got.types, strict=False)
        return [Decimal(cell) if oid in SPELLED_TYPES and cell and cell != "NaN" else cell for cell, oid in cells]

    if got.types != want.types or len(got.rows) != len(want.rows):
        return f"{len(got.rows)} rows of {got.types}, expected {len(want.rows)} of {want.types}"
    if extra := Counter(row[0] for row in got.rows) - Counter(row[0] for row in ranked.rows):
        return f"these rows come more often than they qualify: {list(extra)!s:.1000}"
    known = {row[0]: row for row in ranked.rows}
    for position, (row, wanted) in enumerate(zip(got.rows, want.rows, strict=True)):
        if plain(row) != plain(known[row[0]]):
            return f"the row {row} is not among those that qualify"
        if known[row[0]][-1] != known[wanted[0]][-1]:
            return f"position {position} holds {known[row[0]]}, expected a row of the rank of {known[wanted[0]]}"
    return None
