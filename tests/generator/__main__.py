"""Compares the device's answers to random queries with PostgreSQL's.

Uses the server that the PG* variables name, in a schema of its own, if any of PGHOST, PGPORT,
PGDATABASE and PGSERVICE is set. Otherwise it starts a throwaway one.

Exit status: 0 if every answer was right and the device was exercised, 1 for a wrong answer or error,
2 if the run could not be made, and 3 if the device failed or too few queries reached it.
"""

import argparse
import os
import sys
import traceback
from contextlib import ExitStack

from tests.generator.checks.comparison import DeviceFaultError, MismatchError
from tests.generator.dashboards.families import FAMILIES
from tests.generator.runner import Runner
from tests.support.cluster import Cluster, kernel_cache
from tests.support.session import Session

PASSED, WRONG, NOT_RUN, NOT_EXERCISED = range(4)


def find_server(stack: ExitStack) -> str:
    if any(os.environ.get(name) for name in ("PGHOST", "PGPORT", "PGDATABASE", "PGSERVICE")):
        with Session() as session:
            session.run("CREATE EXTENSION IF NOT EXISTS opencl_ext")
        return ""
    cluster = stack.enter_context(Cluster(stack.enter_context(kernel_cache())))
    cluster.create()
    return cluster.conninfo()


def judge(runner: Runner, queries: int, table: int | None) -> tuple[int, list[str]]:
    """Runs the queries, and returns the exit status and its reasons.

    A run of one table is too short to judge how much the device was used.
    """
    try:
        if table is not None:
            runner.run_table(table)
            return PASSED, []
        runner.run(queries)
        shortfalls = runner.conclude()
    except MismatchError as mismatch:
        return WRONG, [str(mismatch)]
    except DeviceFaultError as fault:
        return NOT_EXERCISED, [str(fault)]
    return NOT_EXERCISED if shortfalls else PASSED, shortfalls


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.generator", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--queries", type=int, default=100_000, help="run at least this many")
    parser.add_argument("--table", type=int, help="replay only this table and its queries")
    parser.add_argument("--context", choices=("backend", "shared"), help="value for opencl.context")
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--dashboards", action="store_true", help="write only dashboard queries, of every family")
    only.add_argument("--family", action="append", choices=list(FAMILIES), help="write only these; may be repeated")
    arguments = parser.parse_args()
    families = list(FAMILIES) if arguments.dashboards else arguments.family or []

    with ExitStack() as stack:
        conninfo = find_server(stack)
        device, plain = (stack.enter_context(Session(conninfo)) for _ in range(2))
        if arguments.context:
            device.set("opencl.context", arguments.context)
        runner = Runner(device, plain, arguments.seed, families)
        status, problems = judge(runner, arguments.queries, arguments.table)
    print(runner.coverage, *problems, sep="\n\n")
    return status


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Exception:
        # Python's own status for an exception is the one that means a wrong answer here.
        traceback.print_exc()
        sys.exit(NOT_RUN)
