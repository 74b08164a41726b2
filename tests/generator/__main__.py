"""Compares the device's answers to random queries with PostgreSQL's.

Uses the server that the PG* variables name, in a schema of its own, if any of PGHOST, PGPORT,
PGDATABASE and PGSERVICE is set. Otherwise it starts a throwaway one.
"""

import argparse
import os
import sys
from contextlib import ExitStack

from tests.generator.runner import MismatchError, Runner
from tests.support.cluster import Cluster, kernel_cache
from tests.support.session import Session


def find_server(stack: ExitStack) -> str:
    if any(os.environ.get(name) for name in ("PGHOST", "PGPORT", "PGDATABASE", "PGSERVICE")):
        with Session() as session:
            session.run("CREATE EXTENSION IF NOT EXISTS opencl_ext")
        return ""
    cluster = stack.enter_context(Cluster(stack.enter_context(kernel_cache())))
    cluster.create()
    return cluster.conninfo()


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.generator", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--queries", type=int, default=100_000, help="run at least this many")
    parser.add_argument("--table", type=int, help="replay only this table and its queries")
    parser.add_argument("--context", choices=("backend", "shared"), help="value for opencl.context")
    arguments = parser.parse_args()

    with ExitStack() as stack:
        conninfo = find_server(stack)
        device, plain = (stack.enter_context(Session(conninfo)) for _ in range(2))
        if arguments.context:
            device.set("opencl.context", arguments.context)
        runner = Runner(device, plain, arguments.seed)
        try:
            if arguments.table is None:
                runner.run(arguments.queries)
            else:
                runner.run_table(arguments.table)
        except MismatchError as mismatch:
            problems = [str(mismatch)]
        else:
            problems = runner.tally.shortfalls()
    print(runner.tally, *problems, sep="\n\n")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
