"""The queries of --file, on the tables and indexes that the database already has."""

import itertools
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing

import duckdb

from bench.engines import DuckDB
from bench.errors import BenchError
from bench.run import Run
from bench.sessions import connect_with
from bench.suite.definition import Subset, Suite, SuiteQuery
from bench.suite.query_file import read_queries
from bench.suite.runner import run_suite
from bench.suite.user_tables import UserTable, copy_table, imitate, opencl_indexes, tables_named_in


def _query(name: str, variants: Sequence[str]) -> SuiteQuery:
    turns = itertools.cycle(variants)
    return SuiteQuery(name, lambda _: next(turns))


def _fill(run: Run, peer: DuckDB, tables: Sequence[UserTable]) -> None:
    """Copies the tables into DuckDB. If one cannot be copied, DuckDB misses only the queries that read it."""
    imitate(run.admin, peer)
    for table in tables:
        started = time.perf_counter()
        try:
            copy_table(run.admin, table, peer)
        except (BenchError, duckdb.Error) as error:
            run.report.note(f"{table} is not in DuckDB", str(error).splitlines()[0])
        else:
            run.report.figure(f"copying {table} into DuckDB", time.perf_counter() - started, "s")


def file(run: Run) -> None:
    assert run.options.file is not None
    queries = read_queries(run.options.file)
    chosen = [sql for name in run.options.only or queries for sql in queries.get(name, ())]
    with closing(connect_with({})) as session:
        search_path = session.value("SHOW search_path") or ""
        tables = tables_named_in(session, chosen)
    if run.opencl is not None:
        for table in tables:
            for index in opencl_indexes(run.admin, table):
                run.prewarm(index)

    with ExitStack() as stack:
        settings = {"search_path": search_path, "default_transaction_read_only": "on"}
        for session in filter(None, (run.admin, run.opencl, run.postgres)):
            stack.enter_context(session.settings(settings))
        # The run's own DuckDB may hold the benchmark's tables under the same names.
        peer = stack.enter_context(closing(DuckDB(run.options.cores))) if run.duckdb is not None else None
        if peer is not None:
            _fill(run, peer, tables)
        suite = Suite(
            [_query(name, variants) for name, variants in queries.items()],
            [Subset(f"all {len(queries)}", queries)],
            is_portable=False,
        )
        run_suite(run, suite, peer)
