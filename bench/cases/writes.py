"""COPY and single-row inserts into a logged table, with the opencl index against one B-tree on the same columns."""

import shutil
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from bench.answers import check_identical
from bench.cases.lineitem import Q6_INDEX
from bench.datasets.tpch import Lineitem
from bench.pgbench import Load
from bench.run import Run
from bench.targets import at_least, at_most

# 660,000 rows, for which the index seals its tail nine times and merges once.
_LARGEST_SCALE = 0.11
_ROUNDS = 2
_CLIENTS = 4
_INSERT_SECONDS = 2
_LABELS = {"opencl": "opencl index", "btree": "B-tree"}

_INSERT_SCRIPT = """\
\\set day random(0, 2500)
\\set quantity random(1, 50)
\\set cents random(90000, 10500000)
\\set discount random(0, 10)
INSERT INTO {table} VALUES (1, 1, 1, 1, :quantity::int, :cents::int * 0.01, :discount::int * 0.01, 0.02, 'N', 'O',
    date '1992-01-01' + :day::int, '1995-01-01', '1995-01-01', 'NONE', 'MAIL', 'one row at a time');
"""


def _copy_seconds(run: Run, table: str, rows: Path) -> float:
    with rows.open("rb") as source:
        started = time.perf_counter()
        run.admin.copy_csv(table, source)
        return time.perf_counter() - started


def _inserts_per_second(run: Run, table: str) -> float:
    return Load(_INSERT_SCRIPT.format(table=table), _CLIENTS, _INSERT_SECONDS, "prepared").run(run.options).per_second


def _check_index(run: Run, table: str) -> None:
    """Checks that the index holds the new rows, since one that dropped its writes would be fast."""
    assert run.opencl is not None
    totals = "SELECT count(*), sum(l_extendedprice) FROM"
    check_identical(
        run.admin.execute(f"{totals} {table} WHERE l_quantity < 3"),
        run.opencl.execute(f"{totals} cl_select(NULL::{table}, 'l_quantity', '<', 3)"),
        "the index differs from the heap after the writes",
    )


def writes(run: Run) -> None:
    dataset = Lineitem(min(run.options.scale, _LARGEST_SCALE))
    methods = [method for method, engine in (("opencl", run.opencl), ("btree", run.postgres)) if engine is not None]
    copies: dict[str, list[float]] = defaultdict(list)
    inserts: dict[str, list[float]] = defaultdict(list)
    with tempfile.TemporaryDirectory(prefix="opencl_bench.") as folder:
        rows = Path(folder, "rows.csv")
        with dataset.csv(0, 1) as source, rows.open("wb") as file:
            shutil.copyfileobj(source, file)
        for method in methods * min(_ROUNDS, run.options.repeats):
            with run.scratch_table("writes") as table:
                run.admin.execute(f"""
                    CREATE TABLE {table} ({dataset.columns}) WITH (autovacuum_enabled = off);
                    CREATE INDEX ON {table} USING {method} ({", ".join(Q6_INDEX)})""")
                copies[method].append(_copy_seconds(run, table, rows))
                inserts[method].append(_inserts_per_second(run, table))
                if method == "opencl":
                    _check_index(run, table)

    for title, samples, unit, target in (
        (f"COPY of {dataset.identity}", copies, "s", at_most(2)),
        (f"single-row inserts from {_CLIENTS} clients", inserts, "rows/s", at_least(0.7)),
    ):
        run.report.section(title)
        medians = [run.report.median(_LABELS[method], samples[method], unit) for method in methods]
        if len(medians) == 2:
            run.report.figure("opencl index over B-tree", medians[0] / medians[1], "x", target)
