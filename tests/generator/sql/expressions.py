"""Expressions of one column, for group keys and conditions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tests.generator.data.kinds import FAR_MOMENTS, FLOATS, INTEGERS, ZONE_CHANGES
from tests.generator.data.literals import quote
from tests.generator.data.operands import Operands
from tests.generator.data.tables import Column

DATE_UNITS = ["day", "day", "week", "month", "quarter", "year", "decade", "century"]
TIME_UNITS = ["hour", "hour", "hour", "minute", "minute", "second"]
DATE_FIELDS = ["year", "quarter", "month", "week", "day", "dow", "isodow", "doy", "isoyear", "epoch"]
TIME_FIELDS = ["hour", "hour", "minute", "second"]
STRIDES = ["5 minutes", "15 minutes", "1 hour", "90 minutes", "1 day", "7 days", "1000 days", "7.5 seconds"]
ORIGINS = ["2000-01-01", "2021-03-14 02:30", "2030-06-01 00:00:00.5"]
PARTS = {
    "inet": ["family(?)", "masklen(?)", "network(?)", "(? <<= '10.0.1.0/24')"],
    "jsonb": ["(? ->> 'k')", "(? #> '{k,0}')", "(? -> 0)", "jsonb_typeof(?)", """(? @> '{"k": 1}')"""],
    "numrange": ["lower(?)", "isempty(?)", "(? @> 1.5)", "(? && '[2,4)')"],
}


@dataclass(frozen=True)
class Expression:
    """An expression whose `template` has a ? for each use of the column.

    A `fallible` expression may raise an error on some of the column's values.
    """

    name: str
    column: Column
    template: str
    fallible: bool = False

    def of(self, argument: str) -> str:
        return self.template.replace("?", argument)

    def __str__(self) -> str:
        return self.of(self.column.ref)


Writer = Callable[[Column], tuple[str, bool]]


class Expressions:
    """Writes expressions. Each method that takes a column returns a template, and whether it is fallible."""

    def __init__(self, operands: Operands) -> None:
        self.operands = operands
        self.rng = operands.rng

    def any(self, column: Column) -> Expression:
        writer = self.rng.choice(self._writers(column))
        template, fallible = writer(column)
        if column.kind.family == "moment" and writer not in (self.case, self.coalesce, self.as_text):
            fallible = any(value in FAR_MOMENTS for value in column.values)
        return Expression(writer.__name__, column, template, fallible)

    def infallible(self, column: Column) -> Expression:
        while (expression := self.any(column)).fallible:
            pass
        return expression

    def condition(self, expression: Expression) -> str:
        """Writes a condition on the expression, with operands that raise no error."""
        rng = self.rng
        first, second = self._applied_to_constant(expression), self._applied_to_constant(expression)
        tests = [f"{op} {first}" for op in ("=", "=", "=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM")]
        tests += [f"BETWEEN SYMMETRIC {first} AND {second}", f"IN ({first}, {second})", f"NOT IN ({first}, {second})"]
        return f"({expression}) {rng.choice([*tests, 'IS NULL', 'IS NOT NULL'])}"

    def _applied_to_constant(self, expression: Expression) -> str:
        column = expression.column
        if expression.fallible and column.kind.family != "moment":
            return str(self.rng.randint(-1, 5))
        value = self.rng.choice(column.values)
        if value in FAR_MOMENTS:
            value = column.kind.ordinary(self.rng)
        return f"({expression.of(f'({quote(value)}::{column.kind.base})')})"

    def _writers(self, column: Column) -> list[Writer]:
        kind = column.kind
        special: Sequence[Writer] = []
        if kind.family == "moment":
            special = [self.date_trunc, self.extract, self.epoch_bucket] * 2 + [self.date_bin, self.cast, self.in_zone]
        elif kind.family in ("time", "interval"):
            special = [self.extract] * 2
        elif kind.family == "text":
            special = [self.lower, self.substring] * 2 + [self.text_length]
        elif kind.family in PARTS:
            special = [self.part] * 2
        elif kind.family == "number":
            special = [self.rounding, self.rounding, self.width_bucket, self.risky_number]
            if kind in INTEGERS:
                special = [*special, self.division, self.division, self.remainder, self.remainder]
        return [self.case, self.coalesce, self.as_text, *special, *special]

    def _constant(self, choices: list[str] | list[int], type_name: str) -> str:
        return self.operands.write(str(self.rng.choice(choices)), type_name)

    def _operand(self, column: Column) -> str:
        return self.operands.write(self.operands.value_of(column), column.kind.base)

    def date_trunc(self, column: Column) -> tuple[str, bool]:
        zone = f", '{self.rng.choice(list(ZONE_CHANGES))}'" if self.rng.random() < 0.15 else ""
        return f"date_trunc({self._constant(DATE_UNITS + TIME_UNITS, 'text')}, ?{zone})", False

    def date_bin(self, column: Column) -> tuple[str, bool]:
        origin = self._constant(ORIGINS, "timestamp" if column.kind.base == "timestamp" else "timestamptz")
        return f"date_bin({self._constant(STRIDES, 'interval')}, ?, {origin})", False

    def extract(self, column: Column) -> tuple[str, bool]:
        fields = {
            "date": DATE_FIELDS,
            "time": [*TIME_FIELDS, "epoch"],
            "interval": ["year", "month", "day", "hour", "epoch"],
            "timestamp": DATE_FIELDS + TIME_FIELDS,
            "timestamptz": [*DATE_FIELDS, *TIME_FIELDS, "timezone"],
        }[column.kind.base]
        form = self.rng.choice(["extract({} FROM ?)", "date_part('{}', ?)"])
        return form.format(self.rng.choice(fields)), False

    def epoch_bucket(self, column: Column) -> tuple[str, bool]:
        epoch = self.rng.choice(["extract(epoch FROM ?)"] * 3 + ["date_part('epoch', ?)"])
        width = self._constant([60, 300, 300, 3600, 5400, 86400, 604800, 31536000], "integer")
        bucket = f"{self.rng.choice(['floor'] * 4 + ['ceil', 'round', 'trunc'])}({epoch} / {width}) * {width}"
        return self.rng.choice([bucket] * 4 + [f"to_timestamp({bucket})"]), False

    def cast(self, column: Column) -> tuple[str, bool]:
        if column.kind.base == "date":
            return self.rng.choice(["?::timestamp", "?::timestamptz"]), False
        return self.rng.choice(["?::date", "date(?)"]), False

    def in_zone(self, column: Column) -> tuple[str, bool]:
        local = f"(? AT TIME ZONE '{self.rng.choice(list(ZONE_CHANGES))}')"
        return self.rng.choice(["{}::date", "date_trunc('hour', {})", "extract(hour FROM {})"]).format(local), False

    def rounding(self, column: Column) -> tuple[str, bool]:
        if column.kind not in FLOATS and self.rng.random() < 0.5:
            return (
                f"{self.rng.choice(['round', 'round', 'trunc'])}(?, {self._constant([-3, -1, 0, 1, 3], 'int')})",
                False,
            )
        if column.kind.base == "numeric" and self.rng.random() < 0.3:
            width = self._constant(["10", "2.5", "-7", "1000"], "numeric")
            return f"floor(? / {width}) * {width}", False
        return f"{self.rng.choice(['round', 'round', 'floor', 'ceil', 'trunc', 'sign'])}(?)", False

    def width_bucket(self, column: Column) -> tuple[str, bool]:
        type_name = "float8" if column.kind in FLOATS else "numeric"
        low, high = self.rng.sample(["-1000000", "-100", "-0.5", "0", "1", "99.9", "30000"], 2)
        ends = f"{self.operands.write(low, type_name)}, {self.operands.write(high, type_name)}"
        return f"width_bucket(?, {ends}, {self._constant([1, 3, 10, 64], 'int')})", "NaN" in column.values

    def _divisor(self) -> str:
        return self._constant([1, 2, 3, 7, 10, 60, 1000, 30000, -2, -10], self.rng.choice(INTEGERS).base)

    def division(self, column: Column) -> tuple[str, bool]:
        divisor = self._divisor()
        return self.rng.choice([f"(? / {divisor})", f"(? / {divisor} * {divisor})", f"div(?, {divisor})"]), False

    def remainder(self, column: Column) -> tuple[str, bool]:
        return self.rng.choice(["(? % {})", "(? % {})", "mod(?, {})"]).format(self._divisor()), False

    def risky_number(self, column: Column) -> tuple[str, bool]:
        forms = ["(100 / ?)", "(? / -1)", "abs(?)", "?::smallint", "round(?)::int", "floor(sqrt(?))", "(? / 0)"]
        if column.kind in INTEGERS:
            forms += ["(1000 % ?)", "(10 / (? % 3))", "(10 / (? - 7))", "(? % 0)"]
        return self.rng.choice(forms), True

    def lower(self, column: Column) -> tuple[str, bool]:
        return f"{self.rng.choice(['lower', 'lower', 'upper', 'initcap', 'btrim', 'md5'])}(?)", False

    def substring(self, column: Column) -> tuple[str, bool]:
        start, count = self._constant([-1, 0, 1, 1, 2, 300], "int"), self._constant([0, 1, 2, 3], "int")
        forms = [f"substring(? FROM {start} FOR {count})", f"substr(?, {start})", f"left(?, {count})"]
        return self.rng.choice([*forms, f"lower(substring(?, {start}, {count}))"]), False

    def text_length(self, column: Column) -> tuple[str, bool]:
        return self.rng.choice([("length(?)", False), ("(12 / length(?))", True), ("length(substr(?, 1, -1))", True)])

    def part(self, column: Column) -> tuple[str, bool]:
        return self.rng.choice(PARTS[column.kind.family]), False

    def case(self, column: Column) -> tuple[str, bool]:
        rng = self.rng
        results = rng.choice(
            [["1", "2", "3"], ["'low'", "'mid'", "'high'"], ["1.5", "1.50", "NULL"], ["?", "NULL", "?"]]
        )
        otherwise = rng.choice(["", f" ELSE {results[2]}"])
        if rng.random() < 0.3:
            arms = f"? WHEN {self._operand(column)} THEN {results[0]} WHEN {self._operand(column)} THEN {results[1]}"
        else:
            second = rng.choice(["? IS NULL", f"? <= {self._operand(column)}"])
            arms = f"WHEN ? < {self._operand(column)} THEN {results[0]} WHEN {second} THEN {results[1]}"
        return f"CASE {arms}{otherwise} END", False

    def coalesce(self, column: Column) -> tuple[str, bool]:
        function = self.rng.choice(["coalesce"] * 3 + ["nullif", "least", "greatest"])
        return f"{function}(?, {self._operand(column)})", False

    def as_text(self, column: Column) -> tuple[str, bool]:
        """These tell apart values that are equal, such as 1.0 and 1.00."""
        forms = ["?::text", "length(?::text)", "(?::text || '!')"]
        if column.kind.base in ("timestamp", "timestamptz"):
            forms += ["to_char(?, 'YYYY-MM-DD HH24')", "to_char(?, 'Dy TZ')"] * 2
        return self.rng.choice(forms), False
