"""The operands that a column is compared with: its values and its type's edge values, as constants or parameters."""

from collections.abc import Callable
from decimal import Decimal
from random import Random

from tests.generator.data.kinds import DOUBLE, INTEGERS, MOMENTS, NUMBERS, NUMERIC, REAL, Kind
from tests.generator.data.literals import Value, quote
from tests.generator.data.tables import Column

RELATIVES = {"number": NUMBERS, "moment": MOMENTS}
INTEGER_BITS = {"smallint": 16, "integer": 32, "bigint": 64}


class Operands:
    """Writes the operands of one query, collecting its parameters if it is to be prepared."""

    def __init__(self, rng: Random, prepared: bool) -> None:
        self.rng = rng
        self.prepared = prepared
        self.parameters: list[tuple[str, Value]] = []

    def write(self, value: Value, type_name: str) -> str:
        roll = self.rng.random()
        if self.prepared and roll < 0.8:
            return self.parameter(value, type_name)
        literal = f"{quote(value)}::{type_name}"
        return f"(SELECT {literal})" if roll > 0.95 and "[" not in type_name else literal

    def parameter(self, value: Value, type_name: str) -> str:
        self.parameters.append((type_name, value))
        return f"${len(self.parameters)}"

    def drawn(self, draw: Callable[[], Value], type_name: str) -> str:
        """Writes an operand that may have any value that `draw` returns."""
        return self.write(draw(), type_name)

    def value_of(self, column: Column) -> Value:
        roll = self.rng.random()
        if roll < 0.02:
            return None
        return self.rng.choice(column.values) if roll < 0.75 else column.kind.any_value(self.rng)

    def same_type(self, column: Column) -> str:
        """An operand of the column's type, or an untyped literal."""
        if self.rng.random() < 0.2:
            return quote(self.value_of(column))
        return self.drawn(lambda: self.value_of(column), column.kind.base)

    def any(self, column: Column) -> str:
        """An operand of any type that PostgreSQL compares with the column."""
        kind = self.comparable_kind(column)
        if kind.base != column.kind.base:
            return self.drawn(lambda: self.value_as(column, kind), kind.base)
        if kind.family == "moment" and self.rng.random() < 0.05:
            days = self.rng.randint(0, 12000)
            return self.rng.choice([f"(now() - interval '{days} days')", f"(current_date - {days})"])
        return self.same_type(column)

    def comparable_kind(self, column: Column) -> Kind:
        relatives = RELATIVES.get(column.kind.family)
        return self.rng.choice(relatives) if relatives and self.rng.random() < 0.4 else column.kind

    def value_as(self, column: Column, kind: Kind) -> Value:
        """A value of `kind`, mostly at or just beside one of the column's."""
        value = self.value_of(column)
        if value is None or kind.base == column.kind.base:
            return value
        if self.rng.random() < 0.8:
            near = self._number_near(value, kind) if kind.family == "number" else value
            # The last dates lie beyond the last timestamp.
            if near is not None and not near.startswith(("294277-", "5874897-")):
                return near
        return kind.any_value(self.rng)

    def _number_near(self, value: str, kind: Kind) -> str | None:
        number = Decimal(value)
        if not number.is_finite():
            return None if kind in INTEGERS else value
        if kind in INTEGERS:
            fits = abs(number) < 2 ** (INTEGER_BITS[kind.base] - 1)
            return str(int(number)) if fits else None
        if kind is REAL:
            return value if number == 0 or 1e-37 < abs(number) < 1e38 else None
        if kind is NUMERIC and abs(number) < 1e20:
            nudge = self.rng.choice(["0", "0.000", "0.5", "-0.5", "0.001", "-0.000000001"])
            return f"{number + Decimal(nudge):f}"
        return value if kind is DOUBLE or abs(number) < 1e100 else None
