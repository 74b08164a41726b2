"""Queries with exactly one right answer, which can therefore stand inside another query, a cursor or a role.

A few small numbers recur all over such a query. Each is a constant, a parameter, an InitPlan or an outer row's value.
"""

from dataclasses import dataclass

from tests.generator.data.dimensions import Dimension
from tests.generator.data.kinds import INTEGERS, JOIN_KEYS, NUMERIC
from tests.generator.data.tables import Column
from tests.generator.sql.clauses import direction, maybe_condition, where
from tests.generator.sql.predicates import COMPARISONS, Predicates

NUMBERS = ["0", "1", "1", "2", "2", "3", "3", "5", "10", "50", None]
LONGEST_IN_DICTIONARY = 240


@dataclass
class Select:
    """A SELECT in parts.

    The first of the `outputs` is an integer, and `order` leaves no ties between different rows.
    """

    outputs: list[str]
    source: str
    order: str
    window: str = ""

    def __str__(self) -> str:
        return self.of(", ".join(self.outputs), ordered=False)

    def of(self, outputs: str, ordered: bool) -> str:
        order = f" {self.order}" if ordered or self.window else ""
        return f"SELECT {outputs} {self.source}{order}{self.window}"


def _is_rechecked(column: Column) -> bool:
    """Whether the column has values that the device leaves to PostgreSQL."""
    if column.kind.base == NUMERIC.base:
        return any(value in ("NaN", "Infinity", "1e60") or len(value) > 20 for value in column.values)
    return any(len(value) > LONGEST_IN_DICTIONARY for value in column.values)


class Selects:
    """Writes one query, noting in `features` where its numbers stand."""

    def __init__(self, predicates: Predicates, dimensions: list[Dimension]) -> None:
        self.predicates = predicates
        self.dimensions = dimensions
        self.rng = rng = predicates.rng
        self.features: set[str] = set()
        self._numbers = [
            predicates.operands.drawn(lambda: rng.choice(NUMBERS), rng.choice(["integer", "integer", "bigint"]))
            for _ in range(rng.choice([1, 1, 2, 3]))
        ]

    def any(self, *conditions: str) -> Select:
        return self.rows(*conditions) if self.rng.random() < 0.4 else self.groups(*conditions)

    def rows(self, *conditions: str) -> Select:
        rng = self.rng
        outputs = ["id"]
        if rng.random() < 0.4:
            number = self.number("output")
            outputs.append(rng.choice([number, f"id + {number}", self._case("-id")]))
        terms = [column.ref for column in rng.sample(self.predicates.columns, rng.randint(0, 1))]
        return Select(outputs, self._source(*conditions), self._order([*terms, "id"]), self._window())

    def groups(self, *conditions: str) -> Select:
        rng = self.rng
        keys = [self._key() for _ in range(rng.choice([0, 1, 1, 2, 2]))]
        outputs = ["count(*)", *keys, *(self._call() for _ in range(rng.randint(0, 2)))]
        source = self._source(*conditions) + (f" GROUP BY {', '.join(keys)}" if keys else "")
        if rng.random() < 0.25:
            source += f" HAVING {rng.choice(['count(*)', 'min(id)'])} {rng.choice(COMPARISONS)} {self.number('HAVING')}"
        if rng.random() < 0.25:
            number = self.number("output")
            outputs.append(rng.choice([number, f"count(*) + {number}"]))
        terms = [rng.choice(["count(*)", "sum(id)"]), *keys] if not keys or rng.random() < 0.7 else keys
        return Select(outputs, source, self._order(terms), self._window() if keys else "")

    def number(self, feature: str) -> str:
        self.features.add(feature)
        return self.rng.choice(self._numbers)

    def _source(self, *required: str) -> str:
        rng, predicates = self.rng, self.predicates
        conditions = [*required, *maybe_condition(predicates, 0.6)]
        join = self._join() if self.dimensions and rng.random() < 0.2 else ""
        if self.dimensions and rng.random() < 0.2:
            conditions += self._hashed_subplan()
        return f"FROM t{join}{where(predicates, *conditions)}"

    def _join(self) -> str:
        rng, dimension, number = self.rng, self.rng.choice(self.dimensions), self.number("join")
        local = self.predicates.over(dimension.columns).tree(0)
        extra = rng.choice(
            [local, f"{dimension.serial} > {number}", f"{dimension.serial} + {number} < id", f"{number} > 1"]
        )
        return f" JOIN {dimension.name} ON {dimension.join_condition} AND ({extra})"

    def _hashed_subplan(self) -> list[str]:
        """PostgreSQL builds the hash table again when the number changes, also for the rows that are rechecked."""
        rng, dimension = self.rng, self.rng.choice(self.dimensions)
        rows = (
            f"FROM {dimension.name} WHERE {dimension.serial} % 3 {rng.choice(['=', '<>'])} {self.number('NOT IN')} % 3"
        )
        subject, output = rng.choice(
            [(dimension.foreign_key.ref, dimension.key.name), *[("id % 5", f"{dimension.serial} % 6")] * 2]
        )
        columns = [column for column in self.predicates.columns if _is_rechecked(column)] or self.predicates.columns
        return [self.predicates.comparison(rng.choice(columns)), f"{subject} NOT IN (SELECT {output} {rows})"]

    def _case(self, otherwise: str) -> str:
        return f"CASE WHEN {self.predicates.tree(0)} THEN {self.number('CASE')} ELSE {otherwise} END"

    def _key(self) -> str:
        """Writes a group key of a type whose equal values have the same text."""
        roll = self.rng.random()
        if roll < 0.5:
            return self.rng.choice([column.ref for column in self.predicates.columns if column.kind in JOIN_KEYS])
        number = self.number("key")
        if roll < 0.8:
            return number
        return f"id {self.rng.choice('/%')} ({number} + 1)" if roll < 0.93 else self._case("-1")

    def _call(self) -> str:
        rng = self.rng
        roll = rng.random()
        if roll < 0.4:
            argument = rng.choice([column.ref for column in self.predicates.columns if column.kind in INTEGERS])
        else:
            argument = f"id {rng.choice('+-*')} {self.number('argument')}" if roll < 0.8 else self._case("id")
        call = f"{rng.choice(['sum', 'sum', 'avg', 'min', 'max', 'count'])}({argument})"
        if rng.random() < 0.3:
            test = rng.choice([self.predicates.tree(0), f"id % 7 > {self.number('FILTER')}"])
            call += f" FILTER (WHERE {test})"
        return call

    def _order(self, terms: list[str]) -> str:
        return "ORDER BY " + ", ".join(" ".join([term, *direction(self.rng)]) for term in terms)

    def _window(self) -> str:
        limit = f" LIMIT {self.number('LIMIT')}" if self.rng.random() < 0.45 else ""
        return limit + (f" OFFSET {self.number('OFFSET')}" if self.rng.random() < (0.35 if limit else 0.05) else "")
