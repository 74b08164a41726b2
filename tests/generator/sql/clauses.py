"""The clauses that many shapes of query share."""

from collections.abc import Collection
from random import Random

from tests.generator.sql.aggregates import Call
from tests.generator.sql.predicates import Predicates
from tests.generator.sql.query import Query
from tests.support.plans import AGGREGATE

ONE_TIME_FILTERS = ["now() > '2000-01-01'", "now() < '2000-01-01'", "(SELECT true)"]


def where(predicates: Predicates, *conditions: str) -> str:
    index_predicate = predicates.table.index_predicate
    if index_predicate and predicates.rng.random() < 0.95:
        conditions += (index_predicate,)
    if predicates.rng.random() < 0.03:
        conditions += (predicates.rng.choice(ONE_TIME_FILTERS),)
    return " WHERE " + " AND ".join(f"({c})" for c in conditions) if conditions else ""


def maybe_condition(predicates: Predicates, chance: float) -> list[str]:
    rng = predicates.rng
    return [predicates.tree(rng.choice([0, 0, 1, 2]))] if rng.random() < chance else []


def direction(rng: Random) -> list[str]:
    return [word for word in (rng.choice(["", "DESC"]), rng.choice(["", "", "NULLS FIRST", "NULLS LAST"])) if word]


def grouped(
    shape: str,
    predicates: Predicates,
    keys: list[str],
    calls: list[Call],
    source: str,
    implied: Collection[str] = (),
    having: str = "",
) -> Query:
    """Writes an aggregate query over `source`, which is the text from FROM to the end of WHERE.

    The `implied` keys depend on a primary key, so they are selected but left out of GROUP BY.
    """
    rng = predicates.rng
    if keys:
        source += f" GROUP BY {', '.join(key for key in keys if key not in implied)}"
    source += having
    if not having and rng.random() < 0.1:
        source += f" HAVING count(*) > {rng.randint(0, 3)}"
    sql = f"SELECT {', '.join([*keys, *map(str, calls)])} {source}"
    query = Query(shape, sql, lambda plan: plan.all(AGGREGATE), keys=keys, calls=calls, source=source)
    return sort_groups(rng, query)


def sort_groups(rng: Random, query: Query) -> Query:
    """Sometimes orders the groups by some of their keys and exact aggregates."""
    outputs, positions = [*query.keys, *query.calls], list(range(len(query.keys)))
    if positions and rng.random() < 0.45:
        if rng.random() < 0.35:
            positions += [position for position, call in enumerate(query.calls, len(positions)) if call.is_exact]
        terms = {
            position: " ".join(direction(rng)) for position in rng.sample(positions, rng.randint(1, len(positions)))
        }
        query.sql += f" ORDER BY {', '.join(f'{position + 1} {words}' for position, words in terms.items())}"
        query.order = f"ORDER BY {', '.join(f'{outputs[position]} {words}' for position, words in terms.items())}"
    return query
