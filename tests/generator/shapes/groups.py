"""Queries with so many groups that the device filters, ranks and aggregates them, often in little memory."""

from collections.abc import Callable
from dataclasses import replace

from tests.generator.data.kinds import (
    BIGINT,
    DOUBLE,
    INTEGER,
    INTEGERS,
    NUMERIC,
    has_one_spelling,
)
from tests.generator.data.tables import Column, expression
from tests.generator.shapes.top_n import limited
from tests.generator.sql.aggregates import COUNTS, Aggregates, Call
from tests.generator.sql.clauses import grouped, maybe_condition, sort_groups, where
from tests.generator.sql.predicates import COMPARISONS, Predicates
from tests.generator.sql.query import Query
from tests.support.plans import AGGREGATE
from tests.support.pushdown import nested_aggregates

MOST_KEYS = 16
MOST_SETS = 16


class Grouping:
    """The keys and the rows of one GROUP BY, and aggregates whose values do not depend on the order of the rows."""

    def __init__(self, predicates: Predicates) -> None:
        self.predicates = predicates
        self.rng = predicates.rng
        self.keys = self._keys()
        self.refs = [key.ref for key in self.keys]
        self.rows = f"FROM t{where(predicates, *maybe_condition(predicates, 0.25))}"
        self.source = f"{self.rows} GROUP BY {', '.join(self.refs)}"

    def _keys(self) -> list[Column]:
        rng, columns = self.rng, self.predicates.columns
        serial = columns[-1]

        def part(operation: str) -> Column:
            return expression(f"(id {operation})", INTEGER, serial.values[:700])

        many = [column for column in columns if len(set(column.values)) > 250]
        first = rng.choice([part(rng.choice(["/ 2", "/ 3", "% 300", "% 701"])), rng.choice([serial, *many, *many])])
        others = [column for column in columns if column is not first]
        count = rng.choices([0, 1, 2, rng.randint(4, MOST_KEYS - 1), MOST_KEYS - 1], [10, 5, 2, 1, 1])[0]
        # The device cannot tell the groups of most other keys apart, and leaves them to the backend.
        if rng.random() < 0.8:
            others = [column for column in others if has_one_spelling(column.kind) and column.indexed]
        others += [part(f"% {divisor}") for divisor in range(2, 3 + max(0, count - len(others)))]
        keys = [first, *rng.sample(others, count)]
        rng.shuffle(keys)
        return keys

    def measure(self) -> Column:
        """Returns an aggregate as a column.

        Groups are small, so the `values` of its argument are close to its results.
        """
        rng, columns = self.rng, self.predicates.columns
        column, function = rng.choice(columns), rng.choice(["count", "count", "sum", "avg", "min", "max"])
        condition = self.predicates.tree(0) if rng.random() < 0.1 else None
        argument, kind, values = column.ref, column.kind, column.values
        if function == "count":
            argument, kind, values = rng.choice(["*", argument, f"DISTINCT {argument}"]), BIGINT, COUNTS
        elif function in ("sum", "avg"):
            column = rng.choice(Aggregates(self.predicates).exact)
            argument, values = column.ref, column.values
            if column.kind in INTEGERS and rng.random() < 0.25:
                argument = f"DISTINCT {argument}"
            kind = BIGINT if function == "sum" and column.kind.base in ("smallint", "integer") else NUMERIC
            if rng.random() < 0.25:
                # Whole numbers this small have the same sum in any order.
                argument, kind, values = "id::float8", DOUBLE, columns[-1].values
        elif kind.family == "boolean" or not kind.has_min:
            argument, kind, values = "id", INTEGER, columns[-1].values
        return expression(str(Call(function, argument, condition)), kind, values)

    def having(self, chance: float) -> str:
        rng = self.rng
        if rng.random() >= chance:
            return ""
        condition = self._test()
        while rng.random() < 0.25:
            keys = [key for key in self.keys if has_one_spelling(key.kind)]
            other = self.predicates.over(keys).tree(0) if keys and rng.random() < 0.3 else self._test()
            condition = f"{rng.choice(['', '', 'NOT '])}({condition}) {rng.choice(['AND', 'OR'])} ({other})"
        return f" HAVING {condition}"

    def _test(self) -> str:
        rng, measure = self.rng, self.measure()
        roll = rng.random()
        if roll < 0.2:
            # This is the very value of some group.
            value = f"SELECT {measure.ref} {self.source} ORDER BY 1 OFFSET {rng.choice([0, 5, 200])} LIMIT 1"
            return f"{measure.ref} {rng.choice(COMPARISONS)} ({value})"
        if roll < 0.5 and has_one_spelling(measure.kind):
            return self.predicates.over([measure, self.measure()]).leaf(measure)
        return f"{measure.ref} {rng.choice(COMPARISONS)} {self.predicates.operands.any(measure)}"


def _calls(predicates: Predicates, most: int) -> list[Call]:
    return [Aggregates(predicates).call() for _ in range(predicates.rng.randint(1, most))]


def _distinct_calls(predicates: Predicates, count: int) -> list[Call]:
    rng = predicates.rng

    def call() -> Call:
        column = rng.choice(predicates.columns)
        is_summable = column.kind.family == "number" and has_one_spelling(column.kind)
        function = rng.choice(["count", "sum", "avg"]) if is_summable else "count"
        return Call(function, f"DISTINCT {column.ref}", predicates.tree(0) if rng.random() < 0.2 else None)

    return [call() for _ in range(count)]


def all_groups(predicates: Predicates) -> Query:
    grouping = Grouping(predicates)
    return grouped("many groups", predicates, grouping.refs, _calls(predicates, 4), grouping.rows)


def having(predicates: Predicates) -> Query:
    grouping = Grouping(predicates)
    return grouped("having", predicates, grouping.refs, _calls(predicates, 2), grouping.rows, having=grouping.having(1))


def _first(shape: str, grouping: Grouping, source: str, terms: list[Column]) -> Query:
    """Writes a top-N of groups.

    An output identifies each: its keys or, if those have several spellings, its least id.
    """
    is_plain = all(has_one_spelling(key.kind) for key in grouping.keys)
    shown = [term.ref for term in [*terms, grouping.measure()] if has_one_spelling(term.kind) or term.kind is NUMERIC]
    outputs = [f"ROW({', '.join(grouping.refs)})" if is_plain else "min(id)", *shown]
    query = limited(shape, grouping.predicates, outputs, source, [term.ref for term in terms])
    query.features = set()
    return query


def first_groups(predicates: Predicates) -> Query:
    rng, grouping = predicates.rng, Grouping(predicates)
    terms = [rng.choice([grouping.measure(), rng.choice(grouping.keys)]) for _ in range(rng.choice([1, 1, 2, 3]))]
    return _first("first groups", grouping, grouping.source + grouping.having(0.3), terms)


def any_groups(predicates: Predicates) -> Query:
    grouping = Grouping(predicates)
    return _first("any groups", grouping, grouping.source + grouping.having(0.4), [])


def several_sets(predicates: Predicates) -> Query:
    rng, grouping = predicates.rng, Grouping(predicates)
    calls = _distinct_calls(predicates, rng.choice([2, 2, 3, 3, 5, MOST_SETS])) + _calls(predicates, 1)
    rng.shuffle(calls)
    keys = rng.choice([[], Aggregates(predicates).keys()[:1], grouping.refs[:3]])
    return grouped("several sets", predicates, keys, calls, grouping.rows)


def select_distinct(predicates: Predicates) -> Query:
    grouping = Grouping(predicates)
    sql = f"SELECT DISTINCT {', '.join(grouping.refs)} {grouping.rows}"
    query = Query("select distinct", sql, lambda plan: plan.all(AGGREGATE), keys=grouping.refs, source=grouping.source)
    return sort_groups(predicates.rng, query)


def nested(predicates: Predicates) -> Query:
    """The subquery gives only columns whose spelling is certain, since a sum above would show it."""
    rng, grouping = predicates.rng, Grouping(predicates)
    given = [expression("count(*)", BIGINT, COUNTS), *grouping.keys[:2], *(grouping.measure() for _ in range(3))]
    given = [column for column in given if has_one_spelling(column.kind) or column.ref.startswith("sum(")]
    outputs = ", ".join(f"{column.ref} AS g{number}" for number, column in enumerate(given))
    columns = [replace(column, name=f"g{n}", key=f"g{n}", ref=f"g{n}") for n, column in enumerate(given)]
    outer = predicates.over(columns)
    rows = f"FROM (SELECT {outputs} {grouping.source}{grouping.having(0.3)}) g"
    if rng.random() < 0.15:
        rows += f" WHERE {outer.tree(0)}"
    candidates = [column.ref for column in columns if has_one_spelling(column.kind)]
    keys = rng.sample(candidates, min(len(candidates), rng.choice([0, 1, 1, 2])))
    if keys and rng.random() < 0.3:
        terms = rng.sample(["count(*)", "sum(g0)", "count(DISTINCT g0)", *keys], 2)
        source = f"{rows} GROUP BY {', '.join(keys)}"
        query = limited("nested", outer, [f"ROW({', '.join(keys)})", *terms], source, terms)
        query.features = set()
    else:
        calls = _calls(outer, 3) + _distinct_calls(outer, rng.choice([0, 0, 1, 2]))
        test = f" HAVING sum(g0) {rng.choice(COMPARISONS)} {rng.choice(COUNTS)}" if rng.random() < 0.25 else ""
        query = grouped("nested", outer, keys, calls, rows, having=test)
    query.on_device = nested_aggregates
    return query


WEIGHTS: dict[Callable[[Predicates], Query], float] = {
    all_groups: 3,
    having: 5,
    first_groups: 5,
    any_groups: 2,
    several_sets: 3,
    select_distinct: 2,
    nested: 5,
}


def any_shape(predicates: Predicates) -> Query:
    """On a small table the device has no groups to discard, so such queries are counted as a shape of their own."""
    rng = predicates.rng
    [write] = rng.choices(list(WEIGHTS), list(WEIGHTS.values()))
    query = write(predicates)
    if not predicates.table.has_many_groups:
        query.shape = "few groups"
    elif rng.random() < 0.5:
        query.setup.append("SET LOCAL opencl.memory_limit = '1MB'")
    if rng.random() < 0.7:
        query.setup.append("SET LOCAL work_mem = '64kB'")
    return query
