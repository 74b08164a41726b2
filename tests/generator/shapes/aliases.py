"""Joins that have an alias, whose columns stand for those of their tables."""

from tests.generator.data.dimensions import Dimension
from tests.generator.data.kinds import JOIN_KEYS
from tests.generator.sql.aggregates import Aggregates, Call
from tests.generator.sql.clauses import grouped, maybe_condition, where
from tests.generator.sql.predicates import Predicates
from tests.generator.sql.query import Query
from tests.support.plans import Plan

# This turns the setting on in the device's session only.
EXPLAIN_DECLINED = "SELECT set_config('opencl.explain_declined', current_setting('opencl.enabled'), true)"


def _can_merge(dimension: Dimension) -> bool:
    """Whether the join can have USING, which needs a plain column and must not change its type too much."""
    column = dimension.foreign_key
    return column.ref == column.name and column.kind in JOIN_KEYS and dimension.key.kind in JOIN_KEYS


def aliased_join(predicates: Predicates, dimensions: list[Dimension]) -> Query:
    rng, dimension = predicates.rng, predicates.rng.choice(dimensions)
    join, key = rng.choice(["JOIN"] * 8 + ["LEFT JOIN"]), dimension.foreign_key.name
    if _can_merge(dimension) and rng.random() < 0.5:
        form, tables = "USING", f"t {join} {dimension.name} AS r ({key}) USING ({key}) AS u"
        named = f"u.{key}"
        if rng.random() < 0.3:
            tables, named = f"({tables}) j", f"j.{key}"
    else:
        form, tables = "ON", f"(t {join} {dimension.name} ON {dimension.join_condition}) j"
        named = "j.id"
    conditions = maybe_condition(predicates, 0.5) + maybe_condition(predicates.over(dimension.attributes), 0.3)
    source = f"FROM {tables}{where(predicates, *conditions)}"

    if rng.random() < 0.3:
        whole_row = ["j"] if tables.endswith(" j") else []
        query = Query("aliased", f"SELECT id, {rng.choice([named, '*', *whole_row])} {source}")
    else:
        keys = rng.sample([named, rng.choice(dimension.attributes).ref], rng.randint(0, 2))
        # The device has no range_agg, so there is a reason to explain.
        calls = [Call("range_agg", "int8range(id, id + 1)") if rng.random() < 0.3 else Aggregates(predicates).call()]
        query = grouped("aliased", predicates, keys, calls, source)
    query.on_device, query.features = Plan.uses_device, {form}
    query.setup = [EXPLAIN_DECLINED] if rng.random() < 0.5 else []
    return query
