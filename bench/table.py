"""A data set's table in PostgreSQL: loaded once, kept between runs, with at most one opencl index."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from bench.datasets import Dataset
from bench.errors import BenchError
from bench.libpq import Connection, literal
from bench.options import Options
from bench.sessions import SCHEMA, connect

Columns = tuple[str, ...]

# Left to itself, a session reports its changes to the statistics some time later.
_FLUSH_STATISTICS = "SELECT pg_stat_force_next_flush()"


class Table:
    def __init__(self, dataset: Dataset, connection: Connection, options: Options) -> None:
        self._dataset = dataset
        self._connection = connection
        self._options = options
        self.name = f"{SCHEMA}.{dataset.table}"
        self.indexed_columns: Columns | None = None

    def is_current(self) -> bool:
        """Whether it holds this data set, and nothing has been written to it since, not even in a rollback."""
        comment = self._connection.value(f"SELECT obj_description(to_regclass('{self.name}'), 'pg_class')")
        return comment is not None and comment == self._stamp()

    def load(self) -> None:
        self._connection.execute(f"""
            DROP TABLE IF EXISTS {self.name};
            CREATE UNLOGGED TABLE {self.name} ({self._dataset.columns}) WITH (autovacuum_enabled = off)""")
        with ThreadPoolExecutor(self._options.cores) as pool:
            list(pool.map(self._fill_part, range(self._options.cores)))

    def vacuum(self) -> None:
        """Finishes a load."""
        self._connection.execute(f"VACUUM (FREEZE, ANALYZE) {self.name}")
        self._connection.execute(f"COMMENT ON TABLE {self.name} IS {literal(self._stamp())}")

    def reset(self) -> None:
        """Undoes what an earlier run, perhaps with another build or on other cores, may have left."""
        self.drop_index("opencl")
        self.drop_index("btree")
        self._connection.execute(f"ALTER TABLE {self.name} SET (parallel_workers = {self._options.cores})")

    def prewarm(self) -> bool:
        """Reads the heap into shared buffers, which no large scan does, if pg_prewarm can be had for the moment."""
        try:
            self._connection.execute("BEGIN; CREATE EXTENSION IF NOT EXISTS pg_prewarm")
            schema = self._connection.value(
                "SELECT extnamespace::regnamespace FROM pg_extension WHERE extname = 'pg_prewarm'"
            )
            self._connection.execute(f"SELECT {schema}.pg_prewarm('{self.name}')")
        except BenchError:
            return False
        finally:
            self._connection.execute("ROLLBACK")
        return True

    def modify(self, sql: str) -> None:
        """Runs a statement after which a later run must load the table again."""
        self._connection.execute(f"COMMENT ON TABLE {self.name} IS NULL; {sql}")

    def index_name(self, method: str) -> str:
        return f"{self.name}_{method}"

    def create_index(self, method: str, columns: Columns) -> float:
        """Replaces the index of that method, and returns the seconds that the build took."""
        self.drop_index(method)
        seconds, _ = self._connection.timed(
            f"CREATE INDEX {self._dataset.table}_{method} ON {self.name} USING {method} ({', '.join(columns)})"
        )
        if method == "opencl":
            self.indexed_columns = columns
        return seconds

    def drop_index(self, method: str) -> None:
        self._connection.execute(f"DROP INDEX IF EXISTS {self.index_name(method)}")
        if method == "opencl":
            self.indexed_columns = None

    def heap_bytes(self) -> int:
        return self._connection.integer(f"SELECT pg_relation_size('{self.name}')")

    def index_bytes(self, method: str) -> int:
        return self._connection.integer(f"SELECT pg_relation_size('{self.index_name(method)}')")

    def _fill_part(self, part: int) -> None:
        with closing(connect(self._options)) as connection:
            self._dataset.fill_postgres(connection, part, self._options.cores)
            connection.execute(_FLUSH_STATISTICS)

    def _stamp(self) -> str:
        changes = self._connection.integer(
            f"SELECT n_tup_ins + n_tup_upd + n_tup_del FROM pg_stat_all_tables WHERE relid = '{self.name}'::regclass"
        )
        return f"{self._dataset.identity}: {changes} rows written, {self.heap_bytes()} bytes"
