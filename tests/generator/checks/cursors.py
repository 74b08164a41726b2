"""Compares what two cursors fetched. Without ORDER BY, their rows may come in different orders."""

from tests.generator.sql.query import Query
from tests.support.oracle import difference
from tests.support.session import Answer, TextRow


def cursor_difference(query: Query, got: Answer, want: Answer) -> str | None:
    """Without an order, the steps must give the same rows in all, and repeat a row exactly where PostgreSQL does."""
    if found := difference(_distinct(got), _distinct(want)):
        return found
    got_rows, want_rows = (got.rows, want.rows) if query.order else (_numbered(got), _numbered(want))
    for position, (row, wanted) in enumerate(zip(got_rows, want_rows, strict=False)):
        if row != wanted:
            return f"fetched row {position} is {row}, expected {wanted}; each begins with the number of its step"
    return None if len(got_rows) == len(want_rows) else f"{len(got_rows)} rows were fetched, expected {len(want_rows)}"


def _distinct(answer: Answer) -> Answer:
    return Answer(answer.types, list({row[1:] for row in answer.rows}))


def _numbered(answer: Answer) -> list[TextRow]:
    """Replaces each row by the count of distinct rows before its first appearance."""
    numbers: dict[TextRow, int] = {}
    return [(row[0], str(numbers.setdefault(row[1:], len(numbers)))) for row in answer.rows]
