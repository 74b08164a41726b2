"""Queries over a tree of joins: its rows, its groups, its first rows, and all these again for each outer row."""

from collections.abc import Callable

from tests.generator.data.dimensions import Dimension
from tests.generator.shapes.guards import SERIAL
from tests.generator.shapes.parameters import OUTER_ROWS, OuterOperands
from tests.generator.shapes.top_n import limited
from tests.generator.sql import derived
from tests.generator.sql.aggregates import Aggregates, Call
from tests.generator.sql.clauses import grouped, sort_groups
from tests.generator.sql.join_trees import Trees
from tests.generator.sql.predicates import Predicates
from tests.generator.sql.query import Query
from tests.generator.sql.relations import Relation, condition
from tests.support.plans import AGGREGATE, Node, Plan
from tests.support.pushdown import hash_joins, joined_inputs

JOIN_NODES = ("Nested Loop", "Hash Join", "Merge Join")
# A nested loop over more rows is slow. The planner may take one if it lacks statistics, or if all methods are disabled.
MOST_FOR_NESTED_LOOP = 600
NO_NESTED_LOOP = [f"SET LOCAL enable_{setting}" for setting in ("nestloop = off", "hashjoin = on", "seqscan = on")]
# A parallel subquery starts its workers again each time it runs.
MOST_PARALLEL_RUNS = 50


def _is_joined_on_device(plan: Plan, planned: set[str]) -> bool:
    """Whether the device has made every join and computed every input, apart from the `planned` ones."""
    inputs = {alias for alias, leaf in joined_inputs(plan).items() if leaf["Operator"] == "Input"}
    return bool(hash_joins(plan)) and inputs <= planned and not _has_join_above_device(plan.root)


def _has_join_above_device(node: Node) -> bool:
    """The loop over the outer rows of a rescan does not count."""
    if "Device Plan" in node:
        return False
    below = node.get("Plans", [])
    is_rescan = any(child["Node Type"] == "Values Scan" for child in below)
    is_join = node["Node Type"] in JOIN_NODES or node.get("Parent Relationship") == "SubPlan"
    return (is_join and not is_rescan) or any(_has_join_above_device(child) for child in below)


def planner_settings(trees: Trees) -> list[str]:
    """Returns the settings that keep PostgreSQL from plans that would be too slow for these relations."""
    settings = NO_NESTED_LOOP if trees.most_rows > MOST_FOR_NESTED_LOOP else []
    return [*settings, *([SERIAL] if trees.most_runs > MOST_PARALLEL_RUNS else [])]


def _finish(trees: Trees, query: Query, is_done: Callable[[Plan], object] = bool) -> Query:
    query.with_clause = trees.with_clause
    query.sql = query.with_clause + query.sql
    query.ranking_sql = query.ranking_sql and query.with_clause + query.ranking_sql
    query.on_device = lambda plan: _is_joined_on_device(plan, trees.planned) and is_done(plan)
    query.features = trees.features if query.shape in ("join rows", "join groups") else set()
    query.setup += planner_settings(trees)
    return query


def _refs(predicates: Predicates, relation: Relation, count: int) -> list[str]:
    return [column.ref for column in predicates.rng.sample(relation.columns, min(count, len(relation.columns)))]


def _outputs(predicates: Predicates, relation: Relation) -> list[str]:
    rng = predicates.rng
    outputs = [serial.ref for serial in relation.serials if rng.random() < 0.6]
    outputs += _refs(predicates, relation, rng.randint(0 if outputs else 1, 3))
    if rng.random() < 0.15:
        outputs.append(str(predicates.expressions.infallible(rng.choice(relation.columns))))
    return outputs + [shown for shown in relation.shown if rng.random() < 0.1]


def _has_aggregate(plan: Plan) -> bool:
    return bool(plan.all(AGGREGATE))


def rows(predicates: Predicates, dimensions: list[Dimension]) -> Query:
    trees = Trees(predicates, dimensions)
    relation, source = trees.top()
    return _finish(trees, Query("join rows", f"SELECT {', '.join(_outputs(predicates, relation))} {source}"))


def _call(trees: Trees, relation: Relation) -> Call:
    rng, roll = trees.rng, trees.rng.random()
    if roll < 0.1:
        return Call("count", f"DISTINCT {rng.choice(relation.columns).ref}")
    if roll < 0.2:
        test = condition(trees.predicates, relation.columns)
        return Call("sum", f"CASE WHEN {test} THEN {rng.choice(relation.serials).ref} ELSE 0 END")
    if roll < 0.23:
        trees.features.add("subquery in aggregate")
        return Call("count", trees.scalar(relation, 1).ref)
    return Aggregates(trees.predicates.over(relation.columns)).call()


def groups(predicates: Predicates, dimensions: list[Dimension]) -> Query:
    rng, trees = predicates.rng, Trees(predicates, dimensions)
    relation, source = trees.top()
    keys, implied = _refs(predicates, relation, rng.choice([0, 0, 1, 1, 1, 2, 3])), []
    if rng.random() < 0.1:
        keys.append(str(predicates.expressions.infallible(rng.choice(relation.columns))))
    if relation.implied and rng.random() < 0.1:
        trees.features.add("by primary key")
        key, dependent = rng.choice(relation.implied)
        keys, implied = [key, dependent], [dependent]
    calls = [_call(trees, relation) for _ in range(rng.randint(1, 3))]
    return _finish(trees, grouped("join groups", predicates, keys, calls, source, implied), _has_aggregate)


def distinct(predicates: Predicates, dimensions: list[Dimension]) -> Query:
    trees = Trees(predicates, dimensions)
    relation, source = trees.top()
    keys = _refs(predicates, relation, predicates.rng.randint(1, 3))
    listed = ", ".join(keys)
    query = Query(
        "join distinct", f"SELECT DISTINCT {listed} {source}", keys=keys, source=f"{source} GROUP BY {listed}"
    )
    return _finish(trees, sort_groups(predicates.rng, query), _has_aggregate)


def top_rows(predicates: Predicates, dimensions: list[Dimension]) -> Query:
    """Rows may repeat, so the output holds all columns that are shown or sorted by, and thereby identifies its row."""
    trees = Trees(predicates, dimensions)
    relation, source = trees.top()
    terms = _refs(predicates, relation, predicates.rng.choice([0, 1, 1, 1, 2, 3]))
    name = f"ROW({', '.join(_outputs(predicates, relation) + terms)})"
    query = limited("join top rows", predicates, [name], source, terms)
    return _finish(trees, query, query.on_device or bool)


def rescan(predicates: Predicates, dimensions: list[Dimension]) -> Query:
    """Most operands, wherever they stand in the tree, are values of the outer row."""
    rng, operands = predicates.rng, OuterOperands(predicates.operands)
    predicates = Predicates(predicates.table, operands)
    trees = Trees(predicates, dimensions)
    relation, source = trees.top(OUTER_ROWS, outer="o.n")
    measures = [derived.measure(predicates, relation).ref for _ in range(2)]
    inner = f"SELECT {', '.join(rng.choice([measures, _outputs(predicates, relation)]))} {source} OFFSET 0"
    query = _finish(trees, Query("join rescan", inner))
    query.sql = f"SELECT o.n, i.* FROM {operands.relation()}, LATERAL ({query.sql}) i"
    return query


WEIGHTS = {rows: 9, groups: 11, distinct: 2, top_rows: 3, rescan: 2}


def any_shape(predicates: Predicates, dimensions: list[Dimension]) -> Query:
    [write] = predicates.rng.choices(list(WEIGHTS), list(WEIGHTS.values()))
    return write(predicates, dimensions)
