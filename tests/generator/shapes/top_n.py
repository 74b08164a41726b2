"""Queries for the first few rows or groups."""

from tests.generator.data.kinds import FLOATS, JOIN_KEYS
from tests.generator.sql.aggregates import Aggregates
from tests.generator.sql.clauses import direction, maybe_condition, where
from tests.generator.sql.predicates import Predicates
from tests.generator.sql.query import Query
from tests.support.pushdown import device_limits


def limited(shape: str, predicates: Predicates, outputs: list[str], source: str, terms: list[str]) -> Query:
    """Writes a query with a limit, sorted by the `terms`. Without any terms, all rows tie."""
    rng = predicates.rng
    features = {"several terms"} if len(terms) > 1 else set()
    directions = [direction(rng) for _ in terms]
    features.update(*directions)
    order = "ORDER BY " + ", ".join(" ".join([term, *words]) for term, words in zip(terms, directions, strict=True))
    order = order if terms else ""
    count = predicates.operands.write(str(rng.choices([0, 1, 3, 10, 50, 2000], [0.3, 5, 5, 5, 2, 0.5])[0]), "bigint")
    window = f"LIMIT {count}"
    if terms and rng.random() < 0.2:
        features.add("WITH TIES")
        window = f"FETCH FIRST ({count}) ROWS WITH TIES"
    if rng.random() < 0.25:
        features.add("OFFSET")
        window = f"OFFSET {predicates.operands.write(str(rng.choice([1, 2, 7, 40])), 'bigint')} {window}"
    columns = ", ".join(outputs)
    query = Query(shape, f"SELECT {columns} {source} {order} {window}", device_limits)
    query.ranking_sql = f"SELECT {columns}, rank() OVER ({order}) {source}"
    query.features = features
    return query


def top_rows(predicates: Predicates) -> Query:
    rng = predicates.rng
    terms = [column.ref for column in rng.sample(predicates.columns, rng.choice([1, 1, 1, 2, 3]))]
    source = f"FROM t{where(predicates, *maybe_condition(predicates, 0.6))}"
    outputs = ["id", *rng.choice([[], ["spare"], ["ROW(t.*)"], terms])]
    return limited("top rows", predicates, outputs, source, terms)


def top_groups(predicates: Predicates) -> Query:
    """Keys have one spelling, so that they name their group, and no term is a float sum, whose order is inexact."""
    rng, aggregates = predicates.rng, Aggregates(predicates)
    candidates = [column.ref for column in predicates.columns if column.kind in JOIN_KEYS]
    keys = rng.sample(candidates, min(len(candidates), rng.choice([1, 1, 2])))

    if rng.random() < 0.2:
        keys.append(f"id {rng.choice('/%')} {rng.choice([2, 3, 50])}")

    def call() -> str:
        column = rng.choice(aggregates.exact + aggregates.floats)
        functions = ["min", "max", "count"] + ([] if column.kind in FLOATS else ["sum", "sum", "sum", "avg"])
        return rng.choice(["count(*)", *[f"{rng.choice(functions)}({column.ref})"] * 3])

    terms = [call(), *rng.choice([[], [], [call()], keys])] if rng.random() < 0.9 else keys
    source = f"FROM t{where(predicates, *maybe_condition(predicates, 0.5))} GROUP BY {', '.join(keys)}"
    if rng.random() < 0.15:
        source += f" HAVING count(*) {rng.choice('<>')} {rng.randint(1, 4)}"
    outputs = [f"ROW({', '.join(keys)})", *terms, call()]
    return limited("top groups", predicates, outputs, source, terms)
