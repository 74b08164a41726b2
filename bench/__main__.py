"""The command: runs the chosen cases in order, and fails if any of them did."""

import sys
import time
from contextlib import closing

import duckdb

from bench.cases import CASES
from bench.errors import BenchError
from bench.options import parse_options
from bench.run import Run


def main() -> int:
    options = parse_options(list(CASES))
    failed = []
    with closing(Run(options)) as run:
        for name in options.cases:
            started = time.perf_counter()
            run.report.begin(name)
            try:
                CASES[name](run)
            except (BenchError, duckdb.Error) as error:
                failed.append(name)
                run.report.failure(str(error))
            run.report.end(time.perf_counter() - started)
        run.report.summarize()
    if failed:
        print(f"error: failed cases: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BenchError as error:
        sys.exit(f"error: {error}")
