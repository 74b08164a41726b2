"""The case `upkeep`: what an index on 4 and on 32 columns adds to each write, in time, WAL and lost HOT updates."""

from dataclasses import dataclass

from bench.run import Run

_COLUMNS = [f"c{number}" for number in range(32)]
_ROWS_PER_SCALE = 200_000


@dataclass(frozen=True)
class _Cost:
    microseconds: float
    wal_bytes: float


def _measure(run: Run, loop: str, rows: int) -> _Cost:
    """The statements run in a loop on the server, so that neither the network nor commits count."""
    start = run.admin.value("SELECT pg_current_wal_insert_lsn()")
    seconds, _ = run.admin.timed(f"DO $$ BEGIN FOR n IN 1..{rows} LOOP {loop}; END LOOP; END $$")
    wal_bytes = run.admin.integer(f"SELECT pg_current_wal_insert_lsn() - '{start}'")
    return _Cost(1e6 * seconds / rows, wal_bytes / rows)


def _report(run: Run, what: str, cost: _Cost) -> None:
    run.report.figure(f"{what}: time", cost.microseconds, "µs")
    run.report.figure(f"{what}: WAL", cost.wal_bytes, "bytes")


def _update_each_column(run: Run, table: str, rows: int) -> None:
    """Each statement changes one column, and each column as often as any other. The pages have room for all."""
    share, costs, hot = rows // len(_COLUMNS) // 4, [], 0
    for number, column in enumerate(_COLUMNS):
        run.admin.execute("BEGIN")
        counted = f"SELECT pg_stat_get_xact_tuples_hot_updated('{table}'::regclass)"
        hot -= run.admin.integer(counted)
        costs.append(
            _measure(run, f"UPDATE {table} SET {column} = {column} + 1 WHERE id = 4 * (n + {number * share})", share)
        )
        hot += run.admin.integer(counted)
        run.admin.execute("COMMIT")
    count = len(costs)
    _report(run, "update", _Cost(sum(c.microseconds for c in costs) / count, sum(c.wal_bytes for c in costs) / count))
    run.report.figure("updates that are HOT", 100 * hot / (share * count), "%")


def write_overhead(run: Run) -> None:
    """The inserting statement seals the tail itself, so that the figures include that work."""
    rows = max(4 * len(_COLUMNS), round(_ROWS_PER_SCALE * min(1.0, run.options.scale)))
    values = ", ".join(f"(n::int8 * {7919 + 2 * number}) % {10 ** (1 + number % 6)}" for number in range(len(_COLUMNS)))
    for indexed in (0, 4, 32) if run.opencl is not None else (0,):
        run.report.section(f"{indexed} of 32 integer columns in an opencl index")
        with run.scratch_table("upkeep") as table:
            run.admin.execute(f"""
                CREATE TABLE {table} (id integer PRIMARY KEY, {", ".join(f"{name} integer" for name in _COLUMNS)})
                WITH (fillfactor = 70, autovacuum_enabled = off);
                SET opencl.seal_in_background = off""")
            if indexed:
                run.admin.execute(f"CREATE INDEX ON {table} USING opencl ({', '.join(_COLUMNS[:indexed])})")
            # A checkpoint among the writes would add an image of each page to the WAL.
            run.admin.execute("CHECKPOINT")
            _report(run, "insert", _measure(run, f"INSERT INTO {table} VALUES (n, {values})", rows))
            _update_each_column(run, table, rows)
            run.admin.execute("RESET opencl.seal_in_background")
