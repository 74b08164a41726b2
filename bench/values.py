"""Rows as Python values, which compare alike whichever engine gave them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal

from psycopg import DataError, postgres
from psycopg.adapt import Transformer
from psycopg.pq import Format

from bench.engines import Rows
from bench.libpq import Column, TextRow

Row = tuple[object, ...]

_PADDED, _REAL = postgres.types["bpchar"].oid, postgres.types["float4"].oid
_JSON = (postgres.types["json"].oid, postgres.types["jsonb"].oid)
DOUBLE_TOLERANCE, _REAL_TOLERANCE = 1e-9, 1e-4


def from_text(rows: Sequence[TextRow], columns: Sequence[Column]) -> list[Row]:
    """Reads PostgreSQL's answer. JSON, and any value that Python has no type for, stays text."""
    transformer = Transformer()
    loaders = [transformer.get_loader(column.type_oid, Format.TEXT) for column in columns]

    def read(index: int, text: str | None) -> object:
        if text is None or columns[index].type_oid in _JSON:
            return text
        if columns[index].type_oid == _PADDED:
            return text.rstrip(" ")
        try:
            return loaders[index].load(text.encode())
        except (DataError, NotImplementedError):
            return text

    return [tuple(read(index, text) for index, text in enumerate(row)) for row in rows]


def tolerance(columns: Sequence[Column]) -> float:
    """How far floats may differ, relative to their size, as sums do when the order of addition changes."""
    return _REAL_TOLERANCE if any(column.type_oid == _REAL for column in columns) else DOUBLE_TOLERANCE


def same_rows(left: Rows, right: Rows, tolerance: float) -> bool:
    """Whether they are the same rows in the same order."""
    return len(left) == len(right) and all(_same_row(*pair, tolerance) for pair in zip(left, right, strict=True))


def unmatched(rows: Rows, pool: Rows, tolerance: float) -> list[Row]:
    """Returns the rows that have no equal in the pool. Each row of the pool can be matched only once."""
    inexact = {index for row in (*rows, *pool) for index, value in enumerate(row) if isinstance(value, float)}

    def exact_part(row: Row) -> Row:
        return tuple(_hashable(value) for index, value in enumerate(row) if index not in inexact)

    def inexact_part(row: Row) -> list[float]:
        return [float(value) if isinstance(value := row[index], int | float | Decimal) else 0.0 for index in inexact]

    # With both sides in the order of their floats, a row's equal is usually the last of its bucket.
    buckets = defaultdict(list)
    for row in sorted(pool, key=inexact_part, reverse=True):
        buckets[exact_part(row)].append(row)
    missing = []
    for row in sorted(rows, key=inexact_part):
        bucket = buckets[exact_part(row)]
        for index in reversed(range(len(bucket))):
            if _same_row(row, bucket[index], tolerance):
                del bucket[index]
                break
        else:
            missing.append(row)
    return missing


def _hashable(value: object) -> object:
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    if isinstance(value, Decimal) and value.is_nan():
        return "NaN"
    return repr(value) if isinstance(value, dict) else value


def _same_row(left: Row, right: Row, tolerance: float) -> bool:
    return left == right or (
        len(left) == len(right) and all(_same_value(*pair, tolerance) for pair in zip(left, right, strict=True))
    )


def _same_value(left: object, right: object, tolerance: float) -> bool:
    if isinstance(left, list) and isinstance(right, list):
        return _same_row(tuple(left), tuple(right), tolerance)
    has_float = isinstance(left, float) or isinstance(right, float)
    if has_float and isinstance(left, int | float | Decimal) and isinstance(right, int | float | Decimal):
        return math.isclose(left, right, rel_tol=tolerance) or (math.isnan(left) and math.isnan(right))
    return _hashable(left) == _hashable(right)
