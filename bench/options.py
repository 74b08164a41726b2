"""The command line."""

import argparse
import os
from dataclasses import dataclass
from pathlib import Path

ENGINES = ("opencl", "postgres", "duckdb")
# The case that runs the queries of --file.
FILE_CASE = "file"


@dataclass(frozen=True)
class Options:
    scale: float
    cases: list[str]
    engines: list[str]
    repeats: int
    query_budget: float
    timeout: float
    cutoff: float
    duration: int
    only: list[str]
    file: Path | None
    seed: int
    cores: int
    device: str | None
    force_device: bool
    json: Path | None
    chart: Path | None


def parse_options(cases: list[str]) -> Options:
    """Reads the command line; the chosen cases keep the order of `cases`."""
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description="Times opencl_ext against parallel PostgreSQL and DuckDB, on the server that PG* names. "
        "It creates the extension if need be, and keeps its tables and indexes in the schema opencl_bench, "
        "where the next run at the same scale finds them. "
        "The case `connections` needs a server with max_connections of 220 or more. "
        "A wrong answer or an unused device fails the run; a missed target is only reported.",
    )
    add = parser.add_argument
    add("--scale", type=float, help="1 is 6 million line items, 2 million views or events, 25 million points")
    add("--case", dest="cases", nargs="+", action="extend", choices=cases, metavar="NAME", help="of %(choices)s (all)")
    add("--file", type=Path, metavar="FILE", help="run these queries on your own tables, as the case `file`")
    add("--only", nargs="+", action="extend", default=[], metavar="QUERY", help="of a suite's queries, such as q7")
    add("--engines", default=",".join(ENGINES), help="the engines to time (%(default)s)")
    add("--repeats", type=int, default=51, help="most timed runs of a query; slow engines stop sooner (%(default)s)")
    add(
        "--query-budget",
        "--patience",
        type=float,
        default=10,
        metavar="SECONDS",
        help="seconds after which a query is not repeated at all (%(default)s)",
    )
    add("--timeout", type=float, default=300, help="seconds after which a query fails its case (%(default)s)")
    add("--cutoff", type=float, default=15, help="seconds after which a suite's query is timed out (%(default)s)")
    add("--duration", type=int, default=300, help="seconds of steady writes in the case `live` (%(default)s)")
    add("--seed", type=int, default=1, help="seed of the queries' constants (%(default)s)")
    add("--cores", type=int, default=len(os.sched_getaffinity(0)), help="workers and threads (%(default)s)")
    add("--device", help="value for opencl.device")
    add("--force-device", action="store_true", help="set enable_seqscan = off for opencl_ext, for tiny scales")
    add("--json", type=Path, metavar="FILE", help="also write the figures here, for python -m bench.summary")
    add("--chart", type=Path, metavar="FILE", help="draw the case `limits` here, as SVG")
    arguments = parser.parse_args()

    if arguments.file is not None:
        chosen = {FILE_CASE, *(arguments.cases or ())}
    elif FILE_CASE in (arguments.cases or ()):
        parser.error(f"the case {FILE_CASE} needs --file")
    else:
        chosen = set(arguments.cases or cases) - {FILE_CASE}
    if arguments.scale is None:
        if chosen != {FILE_CASE}:
            parser.error("--scale is required, unless --file alone is run")
        arguments.scale = 1.0
    for name in ("scale", "repeats", "query_budget", "timeout", "cutoff", "duration", "cores"):
        if not getattr(arguments, name) > 0:
            parser.error(f"--{name.replace('_', '-')} must be positive")
    engines = arguments.engines.split(",")
    for engine in engines:
        if engine not in ENGINES:
            parser.error(f'no engine is named "{engine}"; there are {", ".join(ENGINES)}')
    arguments.engines = engines
    arguments.cases = [case for case in cases if case in chosen]
    return Options(**vars(arguments))
