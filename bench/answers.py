"""Checks that two engines gave the same rows, in any order."""

from collections import Counter
from collections.abc import Collection
from datetime import date
from decimal import Decimal

from bench.engines import Rows
from bench.errors import BenchError
from bench.values import DOUBLE_TOLERANCE, unmatched


def check_identical(expected: Rows, actual: Rows, what: str) -> None:
    """Compares two answers from PostgreSQL, which must agree character for character."""
    missing, extra = Counter(expected) - Counter(actual), Counter(actual) - Counter(expected)
    if missing or extra:
        raise BenchError(
            f"{what}: {missing.total()} rows missing, such as {next(iter(missing), None)}, "
            f"and {extra.total()} too many, such as {next(iter(extra), None)}"
        )


def check_close(expected: Rows, actual: Rows, what: str, float_columns: Collection[int]) -> None:
    """Compares two answers from PostgreSQL that have sums of floats, which depend on the order of addition."""
    typed = [
        tuple(_read_like(0.0, value) if column in float_columns else value for column, value in enumerate(row))
        for row in expected
    ]
    check_typed(typed, actual, what)


def check_typed(expected: Rows, text: Rows, what: str) -> None:
    """Reads PostgreSQL's text as the expected types, such as DuckDB's. Only floats may differ slightly."""
    if len(expected) != len(text):
        raise BenchError(f"{what}: {len(text)} rows instead of {len(expected)}")
    samples = [next((value for value in column if value is not None), None) for column in zip(*expected, strict=True)]
    actual = [tuple(_read_like(sample, value) for sample, value in zip(samples, row, strict=True)) for row in text]
    if wrong := unmatched(_unpadded(actual), _unpadded(expected), DOUBLE_TOLERANCE):
        missing = unmatched(_unpadded(expected), _unpadded(actual), DOUBLE_TOLERANCE)
        raise BenchError(f"{what}: {wrong[0]} instead of {next(iter(missing), None)}")


def _read_like(sample: object, text: object) -> object:
    if not isinstance(text, str):
        return text
    match sample:
        case int() | Decimal():
            return Decimal(text)
        case float():
            return float(text)
        case date():
            return date.fromisoformat(text)
    return text


def _unpadded(rows: Rows) -> Rows:
    """Strips trailing blanks, because DuckDB does not pad char(n)."""
    return [tuple(value.rstrip(" ") if isinstance(value, str) else value for value in row) for row in rows]
