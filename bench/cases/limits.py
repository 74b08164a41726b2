"""Q6 as opencl.memory_limit falls from ample to a tenth of what its columns need."""

from bench.cases.aggregates import q6_query
from bench.cases.lineitem import Q6_INDEX, prepare
from bench.comparison import WARM_UPS, Comparison, check_answers, draw, time_device, time_plain
from bench.device import read_memory, release_context
from bench.errors import BenchError
from bench.libpq import Connection
from bench.line_chart import LineChart
from bench.plans import explain
from bench.run import Run
from bench.targets import NO_TARGET, Target
from bench.timing import Batch

_SHARES = (2.0, 1.25, 1.0, 0.9, 0.75, 0.5, 0.35, 0.25, 0.15, 0.1)
_TARGETS = {0.25: Target(gpu=5)}
_LEAST_KB = 1024
_COMPARISON = Comparison(q6_query, may_upload=True)


def _limits_kb(needed: int) -> dict[int, Target]:
    """A share that comes to less than the least limit is measured at that limit, and has no target."""
    wanted = {round(share * needed / 1024): _TARGETS.get(share, NO_TARGET) for share in _SHARES}
    possible = {limit: target for limit, target in wanted.items() if limit > _LEAST_KB}
    return possible if possible == wanted else {**possible, _LEAST_KB: NO_TARGET}


def _time_within(run: Run, session: Connection, limit_kb: int, queries: list[str]) -> Batch:
    release_context(session)
    session.execute(f"SET opencl.memory_limit = {limit_kb}")
    batch = time_device(run, session, queries, _COMPARISON)
    streamed = explain(session, queries[-1], analyze=True).device_scan.get("Bytes Streamed", 0)
    memory = read_memory(session)
    run.report.figure("streamed by each query", streamed / 1e6, "MB")
    run.report.figure("resident on the device", memory.resident / 1e6, "MB")
    if memory.allocated > 1024 * limit_kb:
        raise BenchError(f"{memory.allocated} bytes are allocated under a limit of {limit_kb} kB")
    return batch


def limits(run: Run) -> None:
    if run.opencl is None:
        return
    release_context(run.opencl)
    prepare(run, Q6_INDEX)
    needed = read_memory(run.opencl).resident
    run.report.figure("what the columns need", needed / 1e6, "MB")
    queries = draw(run, q6_query, WARM_UPS + run.options.repeats)
    plain = time_plain(run, queries, _COMPARISON)
    levels = {name: run.report.median(name, batch.milliseconds, "ms") for name, batch in plain.items()}

    curve = []
    try:
        for limit_kb, target in _limits_kb(needed).items():
            percent = 100 * 1024 * limit_kb / needed
            run.report.section(f"limit of {limit_kb:,} kB, {percent:.0f}% of the need")
            batch = _time_within(run, run.opencl, limit_kb, queries)
            check_answers({"opencl_ext": batch, **plain}, queries[WARM_UPS:])
            median = run.report.median("opencl_ext", batch.milliseconds, "ms")
            if "PostgreSQL" in levels:
                run.report.figure("speed-up over PostgreSQL", levels["PostgreSQL"] / median, "x", target)
            curve.append((percent, median))
    finally:
        run.opencl.execute("RESET opencl.memory_limit")
        release_context(run.opencl)

    if run.options.chart is not None:
        chart = LineChart(
            title=f"TPC-H Q6 at scale {run.options.scale:g}",
            x_label=f"opencl.memory_limit, in % of the {needed / 1e6:,.0f} MB that the columns need",
            y_label="median time, in ms",
            name="opencl_ext",
            curve=curve,
            levels=levels,
        )
        run.options.chart.write_text(chart.svg())
