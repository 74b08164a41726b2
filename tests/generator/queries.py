"""Chooses the shape of each query at random."""

from collections.abc import Callable, Sequence
from functools import partial
from random import Random

from tests.generator.dashboards.families import FAMILIES, any_family
from tests.generator.data.dimensions import Dimension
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


def random_query(rng: Random, table: Table, dimensions: list[Dimension], families: Sequence[str] = ()) -> Query:
    """If any `families` of dashboard queries are named, the query is of one of them."""
    predicates = Predicates(table, Operands(rng, prepared=rng.random() < 0.2))
    if families or rng.random() < DASHBOARD_SHARE:
        query = any_family(predicates, dimensions, families or list(FAMILIES))
    else:
        query = _any_shape(predicates, dimensions)
    query.plain_sql = query.plain_sql or query.sql
    query.parameters = predicates.operands.parameters
    if rng.random() < 0.03:
        query.setup.insert(0, aliases.EXPLAIN_DECLINED)
    return query


def _any_shape(predicates: Predicates, dimensions: list[Dimension]) -> Query:
    rng, table = predicates.rng, predicates.table
    # Few rows are seldom worth a join or a limit on the device.
    share = 6 if table.has_large_dimensions else 1 if table.size > 100 else 0.2
    weights: dict[Callable[[Predicates], Query], float] = {
        basic.scan: 24,
        basic.aggregate: 20,
        basic.rescan: 3,
        functions.select_call: 3,
        functions.array_call: 2,
        expressions.expression_key: 10,
        expressions.expression_filter: 7,
        expressions.distinct_count: 4,
        partial(joins.any_shape, dimensions=dimensions): 18 * share,
        top_n.top_rows: 10 * min(1, share),
        top_n.top_groups: 3,
        groups.any_shape: 2000 if table.has_many_groups else 5,
        partial(parameters.correlated, dimensions=dimensions): 9,
        partial(parameters.parameterised, dimensions=dimensions): 4,
        partial(guards.guarded, dimensions=dimensions): 8,
        set_returning.set_returning: 2,
        partial(aliases.aliased_join, dimensions=dimensions): 3,
        partial(cursors.cursor, dimensions=dimensions): 3,
        cursors.current_of: 4 if table.partitioned else 1,
        partial(roles.as_role, dimensions=dimensions): 5,
    }
    [write] = rng.choices(list(weights), list(weights.values()))
    return write(predicates)
