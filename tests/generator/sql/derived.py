"""Subqueries that stand in FROM or WITH. Each of their rows has exactly one right text."""

from dataclasses import dataclass, replace

from tests.generator.data.kinds import BIGINT, BOOLEAN, INTEGER, INTEGERS, NUMERIC, TEXT, has_one_spelling
from tests.generator.data.literals import quote
from tests.generator.data.tables import Column, expression
from tests.generator.sql.aggregates import COUNTS
from tests.generator.sql.predicates import COMPARISONS, Predicates
from tests.generator.sql.relations import Relation, condition, merged, qualified


@dataclass
class Derived:
    """A subquery. Its columns are renamed by their position, whatever `sql` calls them."""

    sql: str
    columns: list[Column]
    rows: float

    def named(self, alias: str, item: str = "") -> Relation:
        """Returns the subquery as an item of FROM. If it stands in WITH, `item` is its name there."""
        columns = [replace(column, name=f"d{n}", ref=f"d{n}") for n, column in enumerate(self.columns)]
        sql = f"{item or f'({self.sql})'} {alias} ({', '.join(column.name for column in columns)})"
        return Relation(sql, qualified(alias, columns), self.rows)


def measure(predicates: Predicates, relation: Relation) -> Column:
    """An aggregate of the relation's rows."""
    rng = predicates.rng
    column = rng.choice(relation.columns)
    only = f" FILTER (WHERE {condition(predicates, relation.columns)})" if rng.random() < 0.1 else ""
    function = rng.choice(["count", "count", "sum", "avg", "min", "max"])
    if function == "count":
        argument = rng.choice(["*", "*", column.ref, column.ref, f"DISTINCT {column.ref}"])
        return expression(f"count({argument}){only}", BIGINT, COUNTS)
    if function in ("sum", "avg"):
        column = rng.choice([column for column in relation.columns if column.kind in INTEGERS])
        kind = BIGINT if function == "sum" and column.kind is not BIGINT else NUMERIC
        return expression(f"{function}({column.ref}){only}", kind, column.values)
    if not (column.kind.has_min and has_one_spelling(column.kind)) or column.kind is BOOLEAN:
        column = relation.serial
    return replace(column, ref=f"{function}({column.ref}){only}")


def _select(columns: list[Column], source: str) -> str:
    return f"SELECT {', '.join(column.ref for column in columns)} {source}"


def _some(predicates: Predicates, columns: list[Column], most: int) -> list[Column]:
    return predicates.rng.sample(columns, min(len(columns), predicates.rng.randint(1, most)))


def _spelled_once(relation: Relation) -> list[Column]:
    return [column for column in relation.columns if has_one_spelling(column.kind)]


def _computed(predicates: Predicates, relation: Relation) -> Column:
    """Writes an output expression.

    Most of these have a value where their columns are NULL, so they must be computed below an outer join, not above it.
    """
    rng, serial = predicates.rng, predicates.rng.choice(relation.serials)
    column, test = rng.choice(relation.columns), condition(predicates, relation.columns)
    kind = NUMERIC if column.kind.base == NUMERIC.base else column.kind
    value = f"{quote(rng.choice(column.values))}::{kind.base}"
    like_column = [f"coalesce({column.ref}, {value})", f"CASE WHEN {test} THEN {column.ref} ELSE {value} END"]
    return rng.choice(
        [
            *(replace(column, ref=sql, kind=kind, max_frequency=1) for sql in like_column),
            replace(column, ref=f"({value}{kind.collate})", kind=kind, max_frequency=1),
            replace(serial, ref=f"({serial.ref} + {rng.randint(1, 3)})"),
            expression(f"coalesce({serial.ref} % 4, 1)", INTEGER, ["0", "1", "2", "3"]),
            expression(rng.choice([test, f"({column.ref} IS NULL)"]), BOOLEAN, ["t", "f"]),
            expression(f"CASE WHEN {test} THEN 'a' ELSE 'b' END", TEXT, ["a", "b"]),
        ]
    )


def projection(predicates: Predicates, relation: Relation, source: str, extra: list[Column]) -> Derived:
    computed = [_computed(predicates, relation) for _ in range(predicates.rng.randint(1, 3))]
    columns = [relation.serial, *_some(predicates, relation.columns, 4), *computed, *extra]
    return Derived(_select(columns, source), columns, relation.rows)


def grouping(predicates: Predicates, relation: Relation, source: str) -> Derived:
    rng = predicates.rng
    keys = _some(predicates, _spelled_once(relation), 2) if rng.random() < 0.85 else []
    serial = replace(relation.serial, ref=f"{rng.choice(['min', 'max'])}({relation.serial.ref})")
    columns = [*keys, serial, *(measure(predicates, relation) for _ in range(rng.randint(1, 2)))]
    source += f" GROUP BY {', '.join(key.ref for key in keys)}" if keys else ""
    if rng.random() < 0.2:
        source += f" HAVING count(*) {rng.choice(COMPARISONS)} {rng.randint(1, 3)}"
    return Derived(_select(columns, source), columns, relation.rows if keys else 1)


def distinct(predicates: Predicates, relation: Relation, source: str) -> Derived:
    serial = relation.serial
    thinned = replace(serial, ref=f"({serial.ref} / 3)", max_frequency=min(1, 3 * serial.max_frequency))
    columns = [thinned, *_some(predicates, _spelled_once(relation), 2)]
    return Derived(_select(columns, source).replace("SELECT", "SELECT DISTINCT", 1), columns, relation.rows)


def first_rows(predicates: Predicates, relation: Relation, source: str) -> Derived:
    columns = [*_some(predicates, _spelled_once(relation), 3), relation.serial]
    order, count = ", ".join(str(n + 1) for n in range(len(columns))), predicates.rng.choice([1, 10, 100])
    sql = f"{_select(columns, source)} ORDER BY {order} LIMIT {count}"
    return Derived(sql, [replace(column, max_frequency=1) for column in columns], min(count, relation.rows))


def union(predicates: Predicates, branches: list[tuple[Relation, str]]) -> Derived:
    """A branch that has no column of some type gives NULL for it. The last column tells the branches apart."""
    rng, first = predicates.rng, branches[0][0]
    columns = _some(predicates, first.columns, 4)

    def counterpart(column: Column, relation: Relation) -> Column:
        alike = [other for other in relation.columns if other.kind is column.kind]
        alike = [other for other in alike if other.origin == column.origin] or alike
        return rng.choice(alike) if alike else replace(column, ref=f"NULL::{column.kind.base}")

    lists = [[first.serial, *columns]]
    lists += [[other.serial, *(counterpart(column, other) for column in columns)] for other, _ in branches[1:]]
    numbers = [str(number) for number in range(len(branches))]
    selects = [
        _select([*outputs, expression(number, INTEGER, numbers)], source)
        for number, outputs, (_, source) in zip(numbers, lists, branches, strict=True)
    ]
    united = [merged(parts[0].ref, parts) for parts in zip(*lists, strict=True)]
    rows = sum(relation.rows for relation, _ in branches)
    return Derived(" UNION ALL ".join(selects), [*united, expression("branch", INTEGER, numbers)], rows)
