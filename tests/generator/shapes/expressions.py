"""Queries that group or filter by an expression of one column, and counts of distinct values."""

from tests.generator.data.kinds import INTEGERS
from tests.generator.sql.aggregates import Aggregates, Call
from tests.generator.sql.clauses import grouped, maybe_condition, where
from tests.generator.sql.expressions import Expression
from tests.generator.sql.predicates import Predicates
from tests.generator.sql.query import Query
from tests.support.plans import SCAN, Plan


def _expression(predicates: Predicates) -> Expression:
    """Prefers the columns of dates and timestamps, because they have the most kinds of expression."""
    columns = predicates.columns
    [column] = predicates.rng.choices(columns, [4 if column.kind.family == "moment" else 1 for column in columns])
    return predicates.expressions.any(column)


def _quotient(predicates: Predicates) -> Call:
    rng = predicates.rng
    left, right = rng.choices([column.ref for column in predicates.columns if column.kind in INTEGERS], k=2)
    divisor = rng.choice([right, f"nullif({right}, 0)", f"({right} % 5 + 5)", "7", "-1"])
    return Call(rng.choice(["sum", "min", "max"]), f"{left} {rng.choice('/%')} {divisor}")


def expression_key(predicates: Predicates) -> Query:
    rng, aggregates = predicates.rng, Aggregates(predicates)
    expressions = [_expression(predicates) for _ in range(rng.choice([1, 1, 1, 2]))]
    keys = [*map(str, expressions), *aggregates.keys()[:1]]
    rng.shuffle(keys)
    calls = [aggregates.call() for _ in range(rng.randint(1, 2))]
    fallible = any(expression.fallible for expression in expressions)
    if rng.random() < 0.3:
        calls.append(_quotient(predicates))
        fallible = True
    source = f"FROM t{where(predicates, *maybe_condition(predicates, 0.5))}"
    query = grouped("key", predicates, keys, calls, source)
    query.features = {expression.name for expression in expressions}
    query.fallible = fallible
    return query


def _unfiltered(plan: Plan) -> bool:
    scans = plan.all(SCAN)
    return bool(scans) and all("Filter" not in scan for scan in scans)


def expression_filter(predicates: Predicates) -> Query:
    """Filters by an expression. An index may skip a fallible condition for rows that fail the other conditions."""
    expression = _expression(predicates)
    condition = predicates.expressions.condition(expression)
    others = where(predicates, *maybe_condition(predicates, 0.4)).removeprefix(" WHERE ") or "true"
    start = f"SELECT {predicates.rng.choice(['id', 'id', 'count(*), sum(id)'])} FROM t WHERE"
    query = Query("filter", f"{start} {others} AND {condition}", _unfiltered, features={expression.name})
    if expression.fallible:
        query.fallible = True
        query.guarded_sql = f"{start} CASE WHEN {others} THEN {condition} END"
    return query


def distinct_count(predicates: Predicates) -> Query:
    rng, aggregates = predicates.rng, Aggregates(predicates)
    calls = [aggregates.call() for _ in range(rng.choice([0, 0, 1, 2]))]
    features = set()
    for _ in range(rng.choice([1, 1, 1, 2])):
        column = rng.choice(predicates.columns)
        argument = str(predicates.expressions.infallible(column)) if rng.random() < 0.15 else column.ref
        condition = predicates.tree(0) if rng.random() < 0.1 else None
        summed = argument == column.ref and column.kind in INTEGERS and rng.random() < 0.3
        calls.append(Call(rng.choice(["sum", "avg"]) if summed else "count", f"DISTINCT {argument}", condition))
        features.add(column.kind.family)
    rng.shuffle(calls)
    source = f"FROM t{where(predicates, *maybe_condition(predicates, 0.5))}"
    query = grouped("distinct", predicates, aggregates.keys()[:2], calls, source)
    query.features = features
    return query
