"""The command: runs the chosen cases in order, and fails if any of them did."""

import sys
import time
import traceback
from collections.abc import Callable
from contextlib import closing

import duckdb

from bench.cases import CASES
from bench.errors import BenchError
from bench.options import parse_options
from bench.run import Run


def set_up(run: Run) -> None:
    run.provisioner.provide([need for name in run.options.cases for need in CASES[name].needs])
    heaps = sum(table.heap_bytes() for table in run.provisioner.tables.values())
    if heaps > run.admin.integer("SELECT pg_size_bytes(current_setting('shared_buffers'))"):
        run.report.note("warning", f"shared_buffers is less than the tables' {heaps / 1e9:.1f} GB")


def attempt(run: Run, name: str, step: Callable[[Run], None]) -> bool:
    """Runs one step, and returns whether it succeeded. A failure is reported, so that the other steps can still run."""
    started = time.perf_counter()
    run.report.begin(name)
    try:
        step(run)
    except Exception as error:
        run.report.failure(str(error) if isinstance(error, BenchError | duckdb.Error) else traceback.format_exc())
        run.recover()
        return False
    finally:
        run.report.end(time.perf_counter() - started)
    return True


def main() -> int:
    options = parse_options(list(CASES))
    steps = {"set-up": set_up, **{name: CASES[name].measure for name in options.cases}}
    with closing(Run(options)) as run:
        failed = [name for name, step in steps.items() if not attempt(run, name, step)]
        run.report.summarize()
    if failed:
        print(f"error: failed cases: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BenchError as error:
        sys.exit(f"error: {error}")
