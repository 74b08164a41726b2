"""The simplest queries on `t`: a scan, a scan for each outer row, and an aggregate."""

from tests.generator.data.literals import array_text, quote
from tests.generator.sql.aggregates import Aggregates
from tests.generator.sql.clauses import grouped, maybe_condition, where
from tests.generator.sql.predicates import COMPARISONS, Predicates
from tests.generator.sql.query import Query
from tests.support.plans import SCAN, Plan


def has_scan(plan: Plan) -> bool:
    return bool(plan.all(SCAN))


def scan(predicates: Predicates) -> Query:
    rng = predicates.rng
    covered = ", ".join(column.ref for column in rng.sample(predicates.columns, rng.randint(1, 4)))
    output = rng.choice(["id", "id", covered, "id, ctid", "c0, c1", covered, "*"])
    condition = predicates.tree(rng.choice([0, 0, 0, 1, 1, 2, 3]))
    return Query("scan", f"SELECT {output} FROM t{where(predicates, condition)}", has_scan, features=predicates.used)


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
    return Query("rescan", f"SELECT o.n, i.* FROM {outer}, LATERAL ({inner} OFFSET 0) i", has_scan)


def aggregate(predicates: Predicates) -> Query:
    rng = predicates.rng
    aggregates = Aggregates(predicates)
    keys = aggregates.keys()
    calls = [aggregates.call() for _ in range(rng.randint(1, 4))]
    source = f"FROM t{where(predicates, *maybe_condition(predicates, 0.7))}"
    return grouped("aggregate", predicates, keys, calls, source)
