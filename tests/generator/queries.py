"""Whole queries: scans, rescans, aggregates and calls of the extension's functions."""

from dataclasses import dataclass, field
from random import Random

from tests.generator.aggregates import Aggregates, Call
from tests.generator.literals import Value, array_text, quote
from tests.generator.operands import Operands
from tests.generator.predicates import COMPARISONS, Predicates
from tests.generator.tables import Column, Table

ONE_TIME_FILTERS = ["now() > '2000-01-01'", "now() < '2000-01-01'", "(SELECT true)"]


@dataclass
class Query:
    """`plain_sql` asks PostgreSQL the same; an aggregate's `source` is all from FROM onwards."""

    shape: str
    sql: str
    plain_sql: str = ""
    parameters: list[tuple[str, Value]] = field(default_factory=list)
    conditions: set[str] = field(default_factory=set)
    keys: list[str] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    source: str = ""

    def statements(self, sql: str) -> tuple[str | None, str]:
        """What prepares `sql` for this query's parameters, if it has any, and what runs it."""
        if not self.parameters:
            return None, sql
        types = ", ".join(type_name for type_name, _ in self.parameters)
        values = ", ".join(quote(value) for _, value in self.parameters)
        return f"DEALLOCATE ALL; PREPARE q({types}) AS {sql}", f"EXECUTE q({values})"


def random_query(rng: Random, table: Table) -> Query:
    predicates = Predicates(table, Operands(rng, prepared=rng.random() < 0.2))
    [write] = rng.choices([scan, aggregate, rescan, select_call, array_call], [46, 40, 4, 6, 4])
    query = write(predicates)
    query.plain_sql = query.plain_sql or query.sql
    query.parameters = predicates.operands.parameters
    query.conditions = predicates.used
    return query


def where(predicates: Predicates, *conditions: str) -> str:
    index_predicate = predicates.table.index_predicate
    if index_predicate and predicates.rng.random() < 0.95:
        conditions += (index_predicate,)
    if predicates.rng.random() < 0.03:
        conditions += (predicates.rng.choice(ONE_TIME_FILTERS),)
    return " WHERE " + " AND ".join(f"({c})" for c in conditions) if conditions else ""


def scan(predicates: Predicates) -> Query:
    rng = predicates.rng
    output = rng.choice(["id", "id", "id", "id, ctid", "c0, c1", "id", "*"])
    condition = predicates.tree(rng.choice([0, 0, 0, 1, 1, 2, 3]))
    return Query("scan", f"SELECT {output} FROM t{where(predicates, condition)}")


def rescan(predicates: Predicates) -> Query:
    rng, operands = predicates.rng, predicates.operands
    column = rng.choice(predicates.table.columns)
    kind = operands.comparable_kind(column)
    values = quote(array_text(operands.value_as(column, kind) for _ in range(3)))
    condition = f"{column.ref} {rng.choice(COMPARISONS)} o.x"
    if rng.random() < 0.5:
        condition += f" {rng.choice(['AND', 'OR'])} ({predicates.tree(0)})"
    inner = f"SELECT {rng.choice(['id', 'count(*), sum(id)'])} FROM t{where(predicates, condition)}"
    outer = f"unnest({values}::{kind.base}[]) WITH ORDINALITY o(x, n)"
    return Query("rescan", f"SELECT o.n, i.* FROM {outer}, LATERAL ({inner} OFFSET 0) i")


def aggregate(predicates: Predicates) -> Query:
    rng = predicates.rng
    aggregates = Aggregates(predicates)
    keys = aggregates.keys()
    calls = [aggregates.call() for _ in range(rng.randint(1, 4))]
    conditions = [predicates.tree(rng.choice([0, 0, 1, 2]))] if rng.random() < 0.7 else []
    source = f"FROM t{where(predicates, *conditions)}"
    if keys:
        source += f" GROUP BY {', '.join(keys)}"
    if rng.random() < 0.1:
        source += f" HAVING count(*) > {rng.randint(0, 3)}"
    sql = f"SELECT {', '.join([*keys, *map(str, calls)])} {source}"
    return Query("aggregate", sql, keys=keys, calls=calls, source=source)


def function_test(predicates: Predicates, column: Column, subject: str) -> tuple[str, str, str]:
    """A function's suffix and last arguments, and the condition on `subject` that they mean."""
    rng, operands = predicates.rng, predicates.operands
    if rng.random() < 0.5:
        op, operand = rng.choice([*COMPARISONS, "!="]), operands.any(column)
        return "", f"'{op}', {operand}", f"{subject} {op} {operand}"
    low, high, bounds = operands.any(column), operands.any(column), rng.choice("[(") + rng.choice("])")
    above, below = ">=" if "[" in bounds else ">", "<=" if "]" in bounds else "<"
    condition = f"{subject} {above} {low} AND {subject} {below} {high}"
    return "_between", f"{low}, {high}, '{bounds}'", condition


def select_call(predicates: Predicates) -> Query:
    columns = [c for c in predicates.table.columns if c.ref == c.name]
    column = predicates.rng.choice(columns)
    suffix, arguments, condition = function_test(predicates, column, column.name)
    call = f"cl_select{suffix}(NULL::t, '{column.name}', {arguments})"
    return Query("cl_select", f"SELECT * FROM {call}", f"SELECT * FROM t WHERE {condition}")


def array_call(predicates: Predicates) -> Query:
    rng = predicates.rng
    columns = [c for c in predicates.table.columns if c.kind.family in ("number", "moment")]
    column = rng.choice(columns)
    count, first = rng.choice([1, 5, 33, 200]), rng.choice([1, 1, 0, -7, 1000])
    text = f"[{first}:{first + count - 1}]={array_text(column.draw(rng) for _ in range(count))}"
    array = f"{quote(text)}::{column.kind.base}[]"
    suffix, arguments, condition = function_test(predicates, column, "x")
    name, output = rng.choice([("cl_filter", "x"), ("cl_positions", f"(n + {first} - 1)::int")])
    plain = f"SELECT {output} FROM unnest({array}) WITH ORDINALITY u(x, n) WHERE {condition}"
    return Query(
        "cl_filter",
        f"SELECT {name}{suffix}({array}, {arguments})",
        f"SELECT ARRAY({plain} ORDER BY n)",
    )
