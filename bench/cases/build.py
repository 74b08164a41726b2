"""Build time and size of the index, against a B-tree on the same columns and against the heap."""

from bench.cases.lineitem import Q6_INDEX, need
from bench.run import Run
from bench.targets import at_most


def build(run: Run) -> None:
    report = run.report
    table = run.table(need(None, with_duckdb=False))
    report.figure("heap size", table.heap_bytes() / 1e6, "MB")
    btree_seconds = None
    if run.postgres is not None:
        btree_seconds = table.create_index("btree", Q6_INDEX)
        report.figure("B-tree build", btree_seconds, "s")
        report.figure("B-tree size", table.index_bytes("btree") / 1e6, "MB")
        table.drop_index("btree")
    if run.opencl is not None:
        seconds = table.create_index("opencl", Q6_INDEX)
        size = table.index_bytes("opencl", Q6_INDEX)
        report.figure("index build", seconds, "s")
        report.figure("index size", size / 1e6, "MB")
        report.figure("index size over the heap's", 100 * size / table.heap_bytes(), "%", at_most(10))
        if btree_seconds is not None:
            report.figure("index build over the B-tree's", seconds / btree_seconds, "x", at_most(1))
