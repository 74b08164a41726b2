"""Time and memory of Q6 and Q1 in a new connection. bench.summary compares them between scales."""

import re
from contextlib import closing

from bench.cases.aggregates import q1_query, q6_query
from bench.cases.lineitem import Q1_INDEX, need
from bench.comparison import WARM_UPS, Comparison, Query, check_answers, draw, time_device
from bench.device import read_context, read_memory, release_context
from bench.run import Run
from bench.sessions import connect, enable_device
from bench.timing import Batch

NEED = need(Q1_INDEX, with_duckdb=False)

# A backend's resident set includes the shared buffers that it has touched. Not every kernel reports all three.
_PROCESS_MEMORY = {"VmHWM": "peak RSS", "VmRSS": "RSS", "RssAnon": "private RSS"}


def _report_process(run: Run, name: str, pid: int) -> None:
    status = run.admin.value(f"SELECT pg_read_file('/proc/{pid}/status')") or ""
    for field, label in _PROCESS_MEMORY.items():
        if found := re.search(rf"^{field}:\s*(\d+) kB", status, re.MULTILINE):
            run.report.figure(f"{name} {label}", int(found[1]) * 1024 / 1e6, "MB")


def _measure(run: Run, index: str, query: Query) -> None:
    queries = draw(run, query, WARM_UPS + run.options.repeats)
    with closing(connect(run.options)) as session:
        enable_device(session, run.options)
        run.report.figure("cl_prewarm", 1000 * session.timed(f"SELECT cl_prewarm('{index}')")[0], "ms")
        batch = time_device(run, session, queries, Comparison(query))
        run.report.median("opencl_ext", batch.milliseconds, "ms")
        memory = read_memory(session)
        run.report.figure("resident on the device", memory.resident / 1e6, "MB")
        run.report.figure("all device buffers", memory.allocated / 1e6, "MB")
        _report_process(run, "backend's", session.integer("SELECT pg_backend_pid()"))
        _report_process(run, "worker's", read_context(session).worker_pid)
    if run.postgres is not None:
        seconds, rows = run.postgres.timed(queries[WARM_UPS])
        check_answers({"opencl_ext": batch, "PostgreSQL": Batch([1000 * seconds], [rows])}, queries[WARM_UPS:])
        run.report.figure("PostgreSQL", 1000 * seconds, "ms")


def growth(run: Run) -> None:
    if run.opencl is None:
        return
    index = run.table(NEED).index_name("opencl")
    release_context(run.opencl)
    for title, query in (("Q6", q6_query), ("Q1", q1_query)):
        run.report.section(title)
        _measure(run, index, query)
