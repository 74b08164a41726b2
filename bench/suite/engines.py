"""The engines of a suite, under one time limit, and with answers that can be compared."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from bench.engines import DuckDB, Engine, Rows
from bench.libpq import Connection
from bench.run import Run
from bench.suite.definition import DUCKDB, OPENCL, POSTGRES
from bench.values import from_text


class _Typed:
    """A session whose rows are Python values. They are converted after the clock has stopped."""

    def __init__(self, session: Connection) -> None:
        self._session = session

    def timed(self, sql: str) -> tuple[float, Rows]:
        seconds, rows, columns = self._session.timed_with_columns(sql)
        return seconds, from_text(rows, columns)


def engines(run: Run, duckdb: DuckDB | None) -> dict[str, Engine]:
    sessions = {OPENCL: run.opencl, POSTGRES: run.postgres}
    chosen: dict[str, Engine] = {name: _Typed(session) for name, session in sessions.items() if session is not None}
    return chosen | ({DUCKDB: duckdb} if duckdb is not None else {})


@contextmanager
def time_limit(seconds: float, sessions: Sequence[Connection | None], duckdb: DuckDB | None) -> Iterator[None]:
    milliseconds = str(max(1, round(1000 * seconds)))
    with ExitStack() as stack:
        for session in filter(None, sessions):
            stack.enter_context(session.settings({"statement_timeout": milliseconds}))
        if duckdb is not None:
            stack.enter_context(duckdb.settings({"max_execution_time": milliseconds}))
        yield
