"""Queries whose values are unknown when they are planned: parameters, and the values of an outer row."""

from collections.abc import Callable

from tests.generator.data.dimensions import Dimension
from tests.generator.data.literals import Value, quote
from tests.generator.data.operands import Operands
from tests.generator.sql.deterministic import Selects
from tests.generator.sql.predicates import Predicates
from tests.generator.sql.query import Query
from tests.support.plans import Plan

OUTER_ROWS = 3


class OuterOperands(Operands):
    """Writes most operands as columns of the outer relation `o`, whose column `n` numbers its rows."""

    def __init__(self, inner: Operands) -> None:
        super().__init__(inner.rng, inner.prepared)
        self.parameters = inner.parameters
        self._columns = {"n": [str(n + 1) for n in range(OUTER_ROWS)]}

    def drawn(self, draw: Callable[[], Value], type_name: str) -> str:
        if self.rng.random() < 0.15:
            return super().drawn(draw, type_name)
        return self._column([draw() for _ in range(OUTER_ROWS)], type_name)

    def write(self, value: Value, type_name: str) -> str:
        """Some outer rows get NULL, which is the only other value that is sure to be valid wherever this one stands."""
        if self.rng.random() < 0.5:
            return super().write(value, type_name)
        return self._column([value if self.rng.random() < 0.8 else None for _ in range(OUTER_ROWS)], type_name)

    def relation(self) -> str:
        rows = ", ".join(f"({', '.join(row)})" for row in zip(*self._columns.values(), strict=True))
        return f"(VALUES {rows}) o ({', '.join(self._columns)})"

    def _column(self, values: list[Value], type_name: str) -> str:
        name = f"v{len(self._columns)}"
        self._columns[name] = [f"{quote(value)}::{type_name}" for value in values]
        return f"o.{name}"


def correlated(predicates: Predicates, dimensions: list[Dimension]) -> Query:
    rng, operands = predicates.rng, OuterOperands(predicates.operands)
    selects = Selects(Predicates(predicates.table, operands), dimensions)
    inner = selects.any()
    outer, row = operands.relation(), f"ROW({', '.join(inner.outputs)})::text"
    form = rng.choice(["LATERAL"] * 4 + ["ARRAY", "ARRAY", "scalar", "EXISTS", "IN"])
    match form:
        case "LATERAL":
            # Without the fence, the planner may turn the subquery into a join.
            fence = "" if inner.window or rng.random() < 0.2 else " OFFSET 0"
            sql = f"SELECT o.n, i.* FROM {outer} {rng.choice(['', 'LEFT '])}JOIN LATERAL ({inner}{fence}) i ON true"
        case "ARRAY":
            sql = f"SELECT o.n, ARRAY({inner.of(row, ordered=True)}) FROM {outer}"
        case "scalar":
            inner.window = " LIMIT 1" + rng.choice(["", f" OFFSET {selects.number('OFFSET')}"])
            sql = f"SELECT o.n, ({inner.of(row, ordered=True)}) FROM {outer}"
        case _:
            rows = inner.of(inner.outputs[0], ordered=False)
            test = f"{rng.choice(['', 'NOT '])}{'EXISTS' if form == 'EXISTS' else 'o.n IN'} ({rows})"
            sql = rng.choice([f"SELECT o.n, {test} FROM {outer}", f"SELECT o.n FROM {outer} WHERE {test}"])
    return Query("correlated", sql, Plan.uses_device, features={form, *selects.features})


def parameterised(predicates: Predicates, dimensions: list[Dimension]) -> Query:
    predicates.operands.prepared = True
    selects = Selects(predicates, dimensions)
    return Query("parameters", str(selects.any()), Plan.uses_device, features=selects.features)
