"""What the cases of one run share: its options, report, sessions and loaded tables."""

import random
import time
from collections.abc import Iterator
from contextlib import contextmanager

import duckdb

from bench.datasets import Dataset
from bench.device import read_context
from bench.engines import DuckDB
from bench.libpq import Connection
from bench.options import Options
from bench.report import Report
from bench.sessions import SCHEMA, connect, connect_plain, enable_device
from bench.table import Columns, Table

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
    """`admin` prepares data. The engines are `opencl`, `postgres` and `duckdb`, each None if it was left out."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.report = Report(options.json)
        self.admin = connect_plain(options)
        self.admin.execute(f"CREATE SCHEMA IF NOT EXISTS {SCHEMA}")
        self.opencl = self._start_opencl() if "opencl" in options.engines else None
        self.postgres = connect_plain(options) if "postgres" in options.engines else None
        self.duckdb = DuckDB(options.cores) if "duckdb" in options.engines else None
        self._tables: dict[str, Table] = {}
        self._describe()

    def close(self) -> None:
        for engine in (self.opencl, self.postgres, self.duckdb, self.admin):
            if engine is not None:
                engine.close()

    def random(self) -> random.Random:
        """Starts from the seed each time, so that a case has the same constants alone as in company."""
        return random.Random(self.options.seed)

    def table(self, dataset: Dataset, index: Columns | None = None) -> Table:
        """The data set in PostgreSQL, with an opencl index on those columns if opencl_ext is being timed."""
        if dataset.table not in self._tables:
            self._tables[dataset.table] = self._open_table(dataset)
        table = self._tables[dataset.table]
        if self.opencl is not None and index is not None and index != table.indexed_columns:
            self.report.note("index", ", ".join(index))
            self.report.figure("index build", table.create_index("opencl", index), "s")
            self.report.figure("index size", table.index_bytes("opencl") / 1e6, "MB")
        return table

    def load_duckdb(self, dataset: Dataset) -> None:
        if self.duckdb is not None and not self.duckdb.has(dataset):
            with self._stopwatch(f"loading {dataset.table} into DuckDB"):
                self.duckdb.load(dataset)

    def prewarm(self, index: str) -> None:
        """Makes the index resident, so that the planner charges nothing for a warm-up."""
        if self.opencl is not None:
            seconds, _ = self.opencl.timed(f"SELECT cl_prewarm('{index}')")
            self.report.figure("cl_prewarm", 1000 * seconds, "ms")

    @contextmanager
    def scratch_table(self, name: str) -> Iterator[str]:
        """A name in the benchmark's schema that is free now and is freed again afterwards."""
        table = f"{SCHEMA}.{name}"
        self.admin.execute(f"DROP TABLE IF EXISTS {table}")
        try:
            yield table
        finally:
            self.admin.execute(f"DROP TABLE IF EXISTS {table}")

    def _open_table(self, dataset: Dataset) -> Table:
        table = Table(dataset, self.admin, self.options)
        if not table.is_current():
            with self._stopwatch(f"loading {dataset.table} into PostgreSQL"):
                table.load()
            with self._stopwatch(f"vacuuming {dataset.table}"):
                table.vacuum()
        table.reset()
        if not table.prewarm():
            self.report.note("heap", "not read into shared buffers: pg_prewarm is not available")
        return table

    @contextmanager
    def _stopwatch(self, label: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.report.figure(label, time.perf_counter() - started, "s")

    def _start_opencl(self) -> Connection:
        """Fails before any loading if there is no device, and learns which kind of target applies."""
        self.admin.execute(f"CREATE EXTENSION IF NOT EXISTS opencl_ext SCHEMA {SCHEMA}")
        connection = connect(self.options)
        enable_device(connection, self.options)
        with self.scratch_table("probe") as probe:
            self.admin.execute(f"""
                CREATE UNLOGGED TABLE {probe} AS SELECT generate_series(1, 1000) AS n;
                CREATE INDEX probe_opencl ON {probe} USING opencl (n)""")
            connection.execute(f"SELECT cl_prewarm('{probe}_opencl')")
        context = read_context(connection)
        self.report.is_gpu = context.is_gpu
        self.report.fact("device", context.description)
        self.report.fact("targets", "for a GPU at scale 10" if context.is_gpu else "for a 2-core CPU device at scale 1")
        return connection

    def _describe(self) -> None:
        for name in ("scale", "cores", "seed", "force_device"):
            self.report.fact(name, getattr(self.options, name))
        for name in _SHOWN_SETTINGS:
            self.report.fact(name, self.admin.value(f"SHOW {name}"))
        self.report.fact("duckdb", duckdb.__version__)
        if self.admin.integer("SHOW max_worker_processes") <= self.options.cores:
            self.report.fact("warning", "max_worker_processes denies PostgreSQL a worker for each core")
