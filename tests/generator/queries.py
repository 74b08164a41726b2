"""Whole queries: the choice among all shapes, and scans, rescans, aggregates and calls of the extension's functions."""

from collections.abc import Callable, Sequence
from functools import partial
from random import Random

from tests.generator.dashboards.families import FAMILIES, any_family
from tests.generator.data.dimensions import Side
from tests.generator.data.operands import Operands
from tests.generator.data.tables import Table
from tests.generator.shapes import (
    aliases,
    basic,
    cursors,
    expressions,
    functions,
    groups,
    guards,
    joins,
    parameters,
    roles,
    set_returning,
    top_n,
)
from tests.generator.sql.predicates import Predicates
from tests.generator.sql.query import Query

DASHBOARD_SHARE = 1 / 3


def random_query(rng: Random, table: Table, sides: list[Side], families: Sequence[str] = ()) -> Query:
    """If any `families` of dashboard queries are named, the query is of one of them."""
    predicates = Predicates(table, Operands(rng, prepared=rng.random() < 0.2))
    if families or rng.random() < DASHBOARD_SHARE:
        query = any_family(predicates, sides, families or list(FAMILIES))
    else:
        query = _any_shape(predicates, sides)
    query.plain_sql = query.plain_sql or query.sql
    query.parameters = predicates.operands.parameters
    if rng.random() < 0.03:
        query.setup.insert(0, aliases.EXPLAIN_DECLINED)
    return query


def _any_shape(predicates: Predicates, sides: list[Side]) -> Query:
    rng, table = predicates.rng, predicates.table
    # Few rows are seldom worth a join or a limit on the device.
    share = 6 if table.has_large_sides else 1 if table.size > 100 else 0.2
    weights: dict[Callable[[Predicates], Query], float] = {
        basic.scan: 24,
        basic.aggregate: 20,
        basic.rescan: 3,
        functions.select_call: 3,
        functions.array_call: 2,
        expressions.expression_key: 10,
        expressions.expression_filter: 7,
        expressions.distinct_count: 4,
        partial(joins.any_shape, sides=sides): 18 * share,
        top_n.top_rows: 10 * min(1, share),
        top_n.top_groups: 3,
        groups.any_shape: 2000 if table.has_many_groups else 5,
        partial(parameters.correlated, sides=sides): 9,
        partial(parameters.parameterised, sides=sides): 4,
        partial(guards.guarded, sides=sides): 8,
        set_returning.set_returning: 2,
        partial(aliases.aliased_join, sides=sides): 3,
        partial(cursors.cursor, sides=sides): 3,
        cursors.current_of: 4 if table.partitioned else 1,
        partial(roles.as_role, sides=sides): 5,
    }
    [write] = rng.choices(list(weights), list(weights.values()))
    return write(predicates)
