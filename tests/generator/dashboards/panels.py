"""Aggregate queries around one kind of measure, formula or time bucket."""

from collections.abc import Callable, Sequence

from tests.generator.dashboards.formulas import Formula, Formulas
from tests.generator.dashboards.inputs import has_far_moments
from tests.generator.dashboards.measures import Measures, compared_as
from tests.generator.dashboards.sources import Source
from tests.generator.dashboards.time_buckets import time_bucket
from tests.generator.data.dimensions import Dimension
from tests.generator.data.kinds import BOOLEAN
from tests.generator.data.literals import quote
from tests.generator.sql.aggregates import Aggregates, Call
from tests.generator.sql.clauses import grouped
from tests.generator.sql.predicates import Predicates
from tests.generator.sql.query import Query

OUT_OF_RANGE = "22003"
DATA_ERRORS = "22"


def _keys(measures: Measures) -> list[str]:
    """Groups are mostly few, so that each has enough rows for a percentile or a correlation."""
    rng, source, inputs = measures.rng, measures.source, measures.inputs
    few = [column.ref for column in source.columns if len(column.values) < 40] or [inputs.small().ref]

    def key() -> str:
        if rng.random() < 0.12 and not (bucket := time_bucket(source)).fallible:
            return str(bucket)
        return rng.choice([rng.choice(few), rng.choice(few), inputs.small().ref, inputs.any().ref])

    return [key() for _ in range(rng.choice([0, 0, 1, 1, 1, 2]))]


def measured(
    shape: str, predicates: Predicates, dimensions: list[Dimension], write: Callable[[Measures], Call]
) -> Query:
    rng, source = predicates.rng, Source(predicates, dimensions, may_be_tree=True)
    measures = Measures(source)
    calls = [write(measures) for _ in range(rng.choice([1, 1, 2, 3]))]
    calls += rng.choice([[], [], [measures.simple()], [Aggregates(source.predicates).call()]])
    rng.shuffle(calls)
    query = grouped(shape, predicates, _keys(measures), calls, source.rows())
    return source.finish(query, *measures.features)


def percentiles(shape: str, predicates: Predicates, dimensions: list[Dimension]) -> Query:
    if predicates.rng.random() >= 0.06:
        return measured(shape, predicates, dimensions, Measures.percentile)
    source = Source(predicates, dimensions)
    measures = Measures(source)
    query = grouped(shape, predicates, _keys(measures), [measures.percentile(invalid=True)], source.rows())
    query.raises = (OUT_OF_RANGE,)
    return source.finish(query, "invalid fraction")


def _filtered(shape: str, source: Source, test: str, fallible: bool) -> Query:
    """Filters by the test. An index may skip a fallible test for rows that fail the other conditions."""
    start, others = f"SELECT {source.rng.choice(['id', 'count(*), sum(id)'])}", source.conditions()
    query = Query(shape, f"{start} {source.filtered(f'{others} AND {test}')}")
    if fallible:
        query.guarded_sql = f"{start} {source.filtered(f'CASE WHEN {others} THEN {test} END')}"
    return query


def _over(measures: Measures, formula: Formula) -> Call:
    """An aggregate of the formula, which raises no error of its own."""
    result, functions = formula.result, ["count", "mode"]
    if result.kind is BOOLEAN:
        functions += ["bool_or", "bool_and"]
    elif result.kind.has_min:
        functions += ["min", "max"]
    if formula.summable:
        functions += ["sum", "sum", "avg"] * 2 + (["stddev"] if result.kind.family == "number" else [])
    function = measures.rng.choice(functions)
    if function == "mode":
        return measures.mode(result)
    condition = measures.source.predicates.tree(0) if measures.rng.random() < 0.2 else None
    return Call(
        function, f"DISTINCT {formula}" if function == "count" else str(formula), condition, compared_as(result)
    )


def computed(
    shape: str, predicates: Predicates, dimensions: list[Dimension], writers: Sequence[Callable[[Formulas], Formula]]
) -> Query:
    rng, write = predicates.rng, predicates.rng.choice(writers)
    clause = rng.choice(["condition", "key", "key", "argument", "argument", "FILTER"])
    source = Source(predicates, dimensions, may_be_tree=clause != "condition")
    formulas, measures = Formulas(source), Measures(source)
    formula = write(formulas)
    if clause == "condition" and formula.fallible and source.is_joined:
        # Which rows reach the conditions of a join depends on its plan.
        clause = "FILTER"

    if clause == "condition":
        query = _filtered(shape, source, formulas.test(formula), formula.fallible)
    else:
        keys, calls = _keys(measures), [measures.simple()]
        if clause == "key":
            keys = rng.sample([str(formula), *keys[:1]], 1 + len(keys[:1]))
        elif clause == "argument":
            calls = [_over(measures, formula), *rng.choice([[], calls, [_over(measures, formula)]])]
        else:
            calls.append(Call(*rng.choice([("count", "*"), ("sum", source.serial)]), formulas.test(formula)))
        query = grouped(shape, predicates, keys, calls, source.rows())
    query.fallible = formula.fallible
    query.raises = (DATA_ERRORS,) if formula.raises_alone else ()
    return source.finish(query, f"as {clause}", *([write.__name__] if len(writers) > 1 else []))


def time_buckets(shape: str, predicates: Predicates, dimensions: list[Dimension]) -> Query:
    rng, source = predicates.rng, Source(predicates, dimensions)
    bucket, measures = time_bucket(source), Measures(source)
    column = bucket.column
    if rng.random() < 0.2 and not (bucket.fallible and source.is_joined):
        query = _filtered(shape, source, predicates.expressions.condition(bucket), bucket.fallible)
        clause = "as condition"
    else:
        test = source.conditions(0.3)
        if rng.random() < 0.4 and not has_far_moments(column):
            low, high = (f"{quote(rng.choice(column.values))}::{column.kind.base}" for _ in range(2))
            test += f" AND {column.ref} BETWEEN least({low}, {high}) AND greatest({low}, {high})"
        writers = [measures.simple, measures.percentile, Aggregates(source.predicates).call]
        calls = [write() for write in rng.choices(writers, [3, 1, 2], k=rng.randint(1, 2))]
        keys = [str(bucket), *rng.choice([[], _keys(measures)[:1]])]
        query, clause = grouped(shape, predicates, keys, calls, source.filtered(test)), "as key"
    query.fallible = bucket.fallible
    return source.finish(query, bucket.name, clause)
