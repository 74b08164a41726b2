"""The planner's own choice against opencl.enabled = off, from one matching row to all of them."""

from collections.abc import Iterator
from functools import partial
from random import Random

from bench.cases.lineitem import Q6_INDEX, prepare
from bench.cases.unaffected_queries import primary_key_lookup, unindexed_planning
from bench.comparison import Query, check_answers, draw
from bench.device import check_warm_runs, read_context
from bench.libpq import TextRow
from bench.plans import explain
from bench.run import Run
from bench.suite.definition import SuiteQuery
from bench.targets import at_most
from bench.timing import Pace, time_batch

_SHARES = (0.0001, 0.001, 0.01, 0.05, 0.25, 1.0)
_SAMPLE_ROWS = 100_000
_PACE = Pace(fewest=2, seconds=0.5)

# Neither l_orderkey nor l_partkey is in the index. OFFSET 0 has the subquery planned as one that returns its rows,
# which are then summed in the server: sending millions of them to the client would hide the scan's time.
_SHAPES = {
    "rows": "SELECT count(*), sum(l_orderkey) FROM (SELECT l_orderkey FROM lineitem WHERE {} OFFSET 0) AS matching",
    "aggregate": "SELECT count(*), sum(l_partkey) FROM lineitem WHERE {}",
}


def _one_row(sample: list[TextRow], random: Random) -> str:
    price, shipped, discount = random.choice(sample)
    return f"l_extendedprice = {price} AND l_shipdate = '{shipped}' AND l_discount = {discount}"


def _price_range(sample: list[TextRow], share: float, random: Random) -> str:
    width = round(share * (len(sample) - 1))
    if width == len(sample) - 1:
        return f"l_extendedprice > {random.randint(0, 100)}"
    start = random.randrange(len(sample) - width)
    return f"l_extendedprice BETWEEN {sample[start][0]} AND {sample[start + width][0]}"


def _conditions(run: Run) -> Iterator[tuple[str, Query]]:
    sample = run.admin.execute(f"""
        SELECT * FROM (SELECT l_extendedprice, l_shipdate, l_discount FROM lineitem LIMIT {_SAMPLE_ROWS}) AS sample
        ORDER BY 1, 2, 3""")
    yield "one row", partial(_one_row, sample)
    for share in _SHARES:
        yield f"{100 * share:g}% of rows", partial(_price_range, sample, share)


def queries(run: Run) -> list[SuiteQuery]:
    def query(selectivity: str, condition: Query, shape: str) -> SuiteQuery:
        return SuiteQuery(f"{selectivity}, {shape}", lambda random: _SHAPES[shape].format(condition(random)))

    return [query(*condition, shape) for condition in _conditions(run) for shape in _SHAPES]


def _measure(run: Run, queries: list[str]) -> None:
    """Times both plans, unless the planner keeps PostgreSQL's own."""
    batches = {}
    if run.opencl is not None:
        chosen = explain(run.opencl, queries[0])
        run.report.note("chosen plan", chosen.outline)
        if chosen.outline == explain(run.admin, queries[0]).outline:
            run.report.note("against opencl.enabled = off", "the same plan")
            return
        # Near the break-even point the choice depends on the constants.
        queries = [sql for sql in queries if explain(run.opencl, sql).outline == chosen.outline]
        run.opencl.execute(queries[0])
        before = read_context(run.opencl)
        batches["opencl_ext"] = batch = time_batch(run.opencl, queries, _PACE, run.options.query_budget)
        if chosen.uses_device:
            check_warm_runs(before, read_context(run.opencl), len(batch.answers), may_upload=False)
    if run.postgres is not None:
        batches["PostgreSQL"] = time_batch(run.postgres, queries, _PACE, run.options.query_budget)
    check_answers(batches, queries)
    medians = [run.report.median(name, batch.milliseconds, "ms") for name, batch in batches.items()]
    if len(medians) == 2:
        run.report.figure("time over PostgreSQL's", medians[0] / medians[1], "x", at_most(1.2))


def sweep(run: Run) -> None:
    prepare(run, Q6_INDEX, with_duckdb=False)
    for query in queries(run):
        run.report.section(query.name)
        _measure(run, draw(run, query.write, run.options.repeats))
    primary_key_lookup(run)
    unindexed_planning(run)
