"""Random group keys and aggregate calls."""

from dataclasses import dataclass

from tests.generator.data.kinds import DOUBLE, FLOATS, INTEGERS, NUMERIC
from tests.generator.data.tables import Column
from tests.generator.sql.predicates import Predicates
from tests.generator.sql.statistics import STATISTICS

# These values are worth comparing with the count of a small group.
COUNTS = ["0", "1", "1", "2", "2", "3", "4", "7"]


@dataclass(frozen=True)
class Call:
    """A call of an aggregate function.

    `compared_as` is the type, with its collation, under which two results of min or max are tested for equality.
    `written` is the call without its FILTER, if it has more than the `argument`. `regressor` is the x of corr(y, x).
    """

    function: str
    argument: str
    condition: str | None = None
    compared_as: str = "numeric"
    written: str = ""
    regressor: str = ""
    gives_array: bool = False

    @property
    def is_exact(self) -> bool:
        """Whether its value is the same in any order of the rows."""
        is_sum = self.function in ("sum", "avg") or self.function in STATISTICS
        return not is_sum or all(self.compared_as != kind.base for kind in FLOATS)

    def over(self, call: str) -> str:
        """Adds this call's FILTER to another aggregate call."""
        return f"{call} FILTER (WHERE {self.condition})" if self.condition else call

    def __str__(self) -> str:
        return self.over(self.written or f"{self.function}({self.argument})")


class Aggregates:
    def __init__(self, predicates: Predicates) -> None:
        self.predicates = predicates
        self.operands = predicates.operands
        self.rng = predicates.rng
        self.columns = predicates.columns
        numbers = [column for column in self.columns if column.kind.family == "number"]
        self.exact = [column for column in numbers if column.kind not in FLOATS]
        self.floats = [column for column in numbers if column.kind in FLOATS and column.summable]

    def keys(self) -> list[str]:
        count = min(self.rng.choice([0, 0, 0, 0, 1, 1, 1, 2, 2, 3, 4]), len(self.columns))
        return [column.ref for column in self.rng.sample(self.columns, count)]

    def call(self) -> Call:
        rng = self.rng
        condition = self.predicates.tree(rng.randint(0, 1)) if rng.random() < 0.15 else None
        roll = rng.random()
        if roll < 0.15:
            return Call("count", "*", condition)
        if roll < 0.35 and self.exact:
            columns = self.floats if self.floats and rng.random() < 0.5 else self.exact
            function = rng.choice(["sum", "sum", "sum", "avg", "min", "max", "count"])
            kind = DOUBLE if columns is self.floats else NUMERIC
            return Call(function, self._expression(columns, rng.randint(1, 2)), condition, kind.base)
        column = rng.choice(self.columns)
        compared_as = column.kind.base + column.kind.collate
        return Call(rng.choice(self._functions(column)), column.ref, condition, compared_as)

    @staticmethod
    def _functions(column: Column) -> list[str]:
        family = column.kind.family
        if family == "boolean":
            return ["count", "bool_and", "bool_or", "every"]
        functions = ["count", "min", "max"] if column.kind.has_min else ["count"]
        if family in ("number", "money") and column.summable:
            functions += ["sum"] * 3 + (["avg"] * 2 if family == "number" else [])
        return functions

    def _expression(self, columns: list[Column], depth: int) -> str:
        """Writes arithmetic that may overflow on some row, in which case the device must raise the error too."""
        rng = self.rng
        if depth == 0:
            return self._widened(rng.choice(columns))
        left = self._expression(columns, depth - 1)
        if rng.random() < 0.6:
            right = self._expression(columns, rng.randrange(depth))
        else:
            constants = [("1", "integer"), ("-3", "integer"), ("100", "bigint")]
            constants += [("0.5", "numeric"), ("1.00", "numeric"), ("0", "smallint")]
            right = self.operands.write(*rng.choice(constants))
        if rng.random() < 0.25:
            otherwise = rng.choice([f" ELSE {right}", f" ELSE {right}", ""])
            return f"CASE WHEN {self.predicates.tree(0)} THEN {left}{otherwise} END"
        return f"({left} {rng.choice('+-*')} {right})"

    def _widened(self, column: Column) -> str:
        if self.rng.random() < 0.7:
            return column.ref
        if column.kind in INTEGERS:
            return f"{column.ref}::{self.rng.choice(['bigint', 'numeric'])}"
        return f"{column.ref}::{DOUBLE.base if column.kind in FLOATS else NUMERIC.base}"
