"""Checks that the extension neither takes over a primary-key lookup nor slows planning. `sweep` runs these."""

from contextlib import closing

from bench.errors import BenchError
from bench.libpq import Connection
from bench.plans import explain
from bench.run import Run
from bench.sessions import connect

_KEYED_ROWS = 1_000_000
_PLANNINGS = 500


def primary_key_lookup(run: Run) -> None:
    """The lookup must use its B-tree, although a resident opencl index holds the key too."""
    if run.opencl is None:
        return
    run.report.section("primary-key lookup")
    with run.scratch_table("keyed") as table:
        run.admin.execute(f"""
            CREATE UNLOGGED TABLE {table} AS
            SELECT row_number() OVER () AS id, l_extendedprice FROM lineitem LIMIT {_KEYED_ROWS};
            ALTER TABLE {table} ADD PRIMARY KEY (id);
            CREATE INDEX keyed_opencl ON {table} USING opencl (id, l_extendedprice)""")
        run.admin.execute(f"VACUUM (ANALYZE) {table}")
        run.opencl.execute(f"SELECT cl_prewarm('{table}_opencl')")
        plan = explain(run.opencl, f"SELECT * FROM {table} WHERE id = {run.random().randint(1, 1000)}")
    run.report.note("chosen plan", plan.outline)
    if not any(node.get("Index Name") == "keyed_pkey" for node in plan.nodes()):
        raise BenchError("a primary-key lookup did not use its B-tree")


def unindexed_planning(run: Run) -> None:
    """Two new sessions take turns at planning, so that a drift in the machine's speed touches both alike."""
    if run.opencl is None:
        return
    run.report.section("planning on a table without an opencl index")
    with (
        run.scratch_table("unindexed") as table,
        closing(connect(run.options)) as bare,
        closing(connect(run.options)) as loaded,
    ):
        run.admin.execute(f"CREATE UNLOGGED TABLE {table} AS SELECT * FROM lineitem LIMIT 10000; ANALYZE {table}")
        loaded.execute("LOAD 'opencl_ext'")
        if _has_library(bare):
            run.report.note("planning time", "not compared: this server preloads the library")
            return
        sql = f"SELECT l_returnflag, sum(l_quantity) FROM {table} WHERE l_discount > 0.05 GROUP BY l_returnflag"
        pairs = [(explain(bare, sql).planning_ms, explain(loaded, sql).planning_ms) for _ in range(_PLANNINGS)]
    without = run.report.median("without the library", [1000 * pair[0] for pair in pairs], "us")
    with_library = run.report.median("with the library", [1000 * pair[1] for pair in pairs], "us")
    run.report.figure("added", with_library - without, "us")


def _has_library(session: Connection) -> bool:
    return session.integer("SELECT count(*) FROM pg_settings WHERE name = 'opencl.enabled'") > 0
