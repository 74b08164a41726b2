"""Measures one query of a suite: its time on each engine, where it ran, and whether the answers agree."""

import functools
from contextlib import ExitStack, suppress

import duckdb

from bench.bounds import Bound
from bench.comparison import draw
from bench.engines import DuckDB, Rows
from bench.errors import BenchError, CancelledError
from bench.libpq import Connection
from bench.plans import explain
from bench.run import Run
from bench.suite.checking import WrongAnswerError, check_answer
from bench.suite.definition import DUCKDB, OPENCL, POSTGRES, SuiteQuery
from bench.suite.engines import engines, time_limit
from bench.suite.results import QueryResult, Time
from bench.suite.where import locate, plan_with_reasons
from bench.targets import NO_TARGET
from bench.timing import Pace, time_batch

_MOST_REPEATS = 21
# Checking rows that tie takes a query of its own, so only the first answers are compared.
_CHECKED_ANSWERS = 4
_QUICK_MS = 200
_PACE = Pace(fewest=4, seconds=0.5)
# Below this scale a run is a check of the answers, and its times say little.
_TINY_SCALE = 0.1
_TINY_PACE = Pace(fewest=2, seconds=0.05)
_COLD = "not ready yet"


class Measurement:
    def __init__(self, run: Run, query: SuiteQuery, duckdb: DuckDB | None, is_portable: bool) -> None:
        self._run = run
        self._report = run.report
        self._query = query
        self._duckdb = duckdb
        self._is_portable = is_portable
        self._engines = engines(run, duckdb)
        self._statements = draw(run, query.write, 1 + min(run.options.repeats, _MOST_REPEATS))
        self._answers: dict[str, list[Rows]] = {}
        self._result = QueryResult(query.name)

    def take(self) -> QueryResult:
        run = self._run
        with ExitStack() as stack:
            for session in filter(None, (run.opencl, run.postgres)):
                stack.enter_context(session.settings(self._query.settings))
            with time_limit(run.options.cutoff, [run.opencl, run.postgres], self._duckdb):
                for name in self._engines:
                    if name == OPENCL and run.opencl is not None:
                        self._time_device(run.opencl)
                    else:
                        self._time(name)
            self._check()
        for peer, speed_up in self._result.speed_ups.items():
            target = self._query.speed_ups.get(peer, NO_TARGET)
            self._report.figure(f"speed-up over {peer}", speed_up.factor, "x", target, speed_up.bound)
        return self._result

    def _time_device(self, session: Connection) -> None:
        """EXPLAIN ANALYZE goes first, so that it also does the uploads and builds the programs."""
        sql = self._statements[0]
        plan, declined = plan_with_reasons(session, sql)
        try:
            if plan.uses_device:
                plan = explain(session, sql, analyze=True, timing=False)
            if any(_COLD in reason for reason in plan.values("Fallback")):
                # With this setting a query waits for the device.
                with session.settings({"enable_seqscan": "off"}):
                    session.execute(sql)
                plan = explain(session, sql, analyze=True, timing=False)
        except CancelledError:
            self._mark_timed_out(OPENCL)
        else:
            self._time(OPENCL)
        self._result.where = locate(plan, declined)
        self._report.note("where", str(self._result.where))
        self._report.note("plan", plan.outline)
        if plan.uses_device and self._result.times[OPENCL].milliseconds < _QUICK_MS:
            with suppress(CancelledError):
                plan = explain(session, sql, analyze=True)
                self._report.figure("planning time", plan.planning_ms, "ms")
                self._report.figure("kernel time", sum(plan.values("Kernel Time")), "ms")

    def _time(self, name: str) -> None:
        """The first run is a warm-up, unless it takes so long that there is no second."""
        options = self._run.options
        is_tiny = options.scale < _TINY_SCALE
        pace, query_budget = (_TINY_PACE, min(options.query_budget, 0.2)) if is_tiny else (_PACE, options.query_budget)
        statements = [self._query.spell(sql, name) for sql in self._statements]
        try:
            batch = time_batch(self._engines[name], statements, pace, query_budget)
        except CancelledError:
            self._mark_timed_out(name)
        except duckdb.Error as error:
            self._give_up_on_duckdb(BenchError(f"DuckDB failed: {error}"))
        else:
            samples = batch.milliseconds[1:] or batch.milliseconds
            target = self._query.time if name == OPENCL else NO_TARGET
            self._result.times[name] = Time(self._report.median(name, samples, "ms", target))
            self._answers[name] = batch.answers[:_CHECKED_ANSWERS]

    def _mark_timed_out(self, name: str) -> None:
        limit = 1000 * self._run.options.cutoff
        self._result.times[name] = Time(limit, timed_out=True)
        self._report.figure(name, limit, "ms", self._query.time if name == OPENCL else NO_TARGET, Bound.LOWER)

    def _check(self) -> None:
        """DuckDB is the reference because it is quicker, unless the query may mean something else there."""
        candidates = (DUCKDB, POSTGRES) if self._is_portable else (POSTGRES, DUCKDB)
        reference = next((name for name in candidates if name in self._answers), None)
        for name in self._answers:
            if reference is not None and name != reference:
                try:
                    self._compare(name, reference)
                except WrongAnswerError as error:
                    if name != DUCKDB:
                        raise
                    self._give_up_on_duckdb(error)
                else:
                    self._result.checked_against = reference
        if self._result.checked_against is None:
            self._report.note("NOT CHECKED", "fewer than two engines gave an answer")

    def _compare(self, name: str, reference: str) -> None:
        @functools.cache
        def ask(sql: str) -> Rows:
            return self._engines[reference].timed(sql)[1]

        for sql, answer, expected in zip(self._statements, self._answers[name], self._answers[reference], strict=False):
            try:
                check_answer(self._query.spell(sql, reference), self._run.admin.describe(sql), answer, expected, ask)
            except WrongAnswerError as error:
                raise WrongAnswerError(
                    f"{name} differs from {reference} on {' '.join(sql.split())}: {error}"
                ) from error

    def _give_up_on_duckdb(self, error: BenchError) -> None:
        if self._is_portable:
            raise error
        self._result.times.pop(DUCKDB, None)
        self._report.note("DuckDB is left out", str(error).splitlines()[0])
