"""What the cases of one run share: its options, report, sessions and loaded tables."""

import random
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import duckdb

from bench.device import read_context
from bench.engines import DuckDB
from bench.errors import BenchError
from bench.libpq import Connection
from bench.options import Options
from bench.provisioning import Need, Provisioner
from bench.report import Report
from bench.sessions import SCHEMA, connect, connect_plain, enable_device
from bench.table import Table

_SHOWN_SETTINGS = (
    "server_version",
    "shared_buffers",
    "maintenance_work_mem",
    "max_connections",
    "max_worker_processes",
    "max_parallel_maintenance_workers",
    "synchronous_commit",
)


class Run:
    """The state of one run.

    The session `admin` prepares data. The engines are `opencl`, `postgres` and `duckdb`, and each is None if it was
    left out.
    """

    def __init__(self, options: Options) -> None:
        self.options = options
        self.report = Report(options.json)
        self.duckdb = DuckDB(options.cores) if "duckdb" in options.engines else None
        self.provisioner = Provisioner(options, self.report, self.duckdb)
        self._connect()
        with suppress(BenchError):
            self.admin.execute(f"CREATE EXTENSION IF NOT EXISTS pg_prewarm SCHEMA {SCHEMA}")
        if self.opencl is not None:
            self._probe_device(self.opencl)
        self._describe()

    def close(self) -> None:
        self._disconnect()
        if self.duckdb is not None:
            self.duckdb.close()

    def recover(self) -> None:
        """Reconnects and forgets the tables, since a failed case may have left them in any state."""
        self._disconnect()
        self.provisioner.tables.clear()
        self._connect()

    def random(self) -> random.Random:
        """Returns a freshly seeded generator, so that a case's constants do not depend on the cases before it."""
        return random.Random(self.options.seed)

    def table(self, need: Need) -> Table:
        """Provides the table in PostgreSQL, and hides all its opencl indexes from the planner but the needed one."""
        self.provisioner.provide([need])
        table = self.provisioner.tables[need.dataset(self.options.scale).table]
        table.show_key(need.key is not None)
        if self.opencl is not None and need.index is not None:
            table.choose_index(need.index)
        return table

    def prepare(self, need: Need) -> Table:
        """Provides the table as `table` does, and makes its index resident."""
        table = self.table(need)
        if self.opencl is not None and need.index is not None:
            self.report.note("index", f"{table.describe(need.index)}; {table.index_bytes('opencl') / 1e6:,.1f} MB")
            self.prewarm(*table.leaf_indexes())
        return table

    def prewarm(self, *indexes: str) -> None:
        """Makes the indexes resident, so that the planner charges nothing for a warm-up."""
        if self.opencl is not None:
            seconds = sum(self.opencl.timed(f"SELECT cl_prewarm('{index}')")[0] for index in indexes)
            self.report.figure("cl_prewarm", 1000 * seconds, "ms")

    @contextmanager
    def scratch_table(self, name: str) -> Iterator[str]:
        """Yields a name for a table in the benchmark's schema, and drops any such table before and after the block."""
        table = f"{SCHEMA}.{name}"
        self.admin.execute(f"DROP TABLE IF EXISTS {table}")
        try:
            yield table
        finally:
            self.admin.execute(f"DROP TABLE IF EXISTS {table}")

    def _connect(self) -> None:
        options = self.options
        self.admin = connect_plain(options)
        self.admin.execute(f"CREATE SCHEMA IF NOT EXISTS {SCHEMA}")
        self.postgres = connect_plain(options) if "postgres" in options.engines else None
        self.opencl: Connection | None = None
        if "opencl" in options.engines:
            self.admin.execute(f"CREATE EXTENSION IF NOT EXISTS opencl_ext SCHEMA {SCHEMA}")
            self.opencl = connect(options)
            enable_device(self.opencl, options)
        for session in filter(None, (self.postgres, self.opencl)):
            session.execute(f"SET statement_timeout = {round(1000 * options.timeout)}")

    def _disconnect(self) -> None:
        for session in filter(None, (self.opencl, self.postgres, self.admin)):
            session.close()

    def _probe_device(self, connection: Connection) -> None:
        """Fails before any loading if there is no device, and learns which kind of target applies."""
        with self.scratch_table("probe") as probe:
            self.admin.execute(f"""
                CREATE UNLOGGED TABLE {probe} AS SELECT generate_series(1, 1000) AS n;
                CREATE INDEX probe_opencl ON {probe} USING opencl (n)""")
            connection.execute(f"SELECT cl_prewarm('{probe}_opencl')")
        context = read_context(connection)
        self.report.is_gpu = context.is_gpu
        self.report.fact("device", context.description)
        self.report.fact("targets", "for a GPU at scale 10" if context.is_gpu else "for a 2-core CPU device at scale 1")

    def _describe(self) -> None:
        for name in ("scale", "cores", "seed", "force_device"):
            self.report.fact(name, getattr(self.options, name))
        for name in _SHOWN_SETTINGS:
            self.report.fact(name, self.admin.value(f"SHOW {name}"))
        self.report.fact("duckdb", duckdb.__version__)
        if self.admin.integer("SHOW max_worker_processes") <= self.options.cores:
            self.report.fact("warning", "max_worker_processes denies PostgreSQL a worker for each core")
